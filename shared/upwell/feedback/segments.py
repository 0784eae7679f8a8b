"""Segments: the groups that an event's context and its user's attributes put it in."""

from functools import lru_cache

from xxhash import xxh32_intdigest

from upwell.schema.documents import current
from upwell.schema.messages import Message

SEGMENTS = 4
_LONGEST_VALUE = 40  # a longer one, such as a URL, is unlikely to be shared


def segments_of(fields: Message | None) -> tuple[int, ...]:
    """A 16-bit hash, never 0, of each field that could name a group, by name."""
    if not fields:
        return ()
    groups = [field for field in fields.items() if isinstance(field[1], str | int)]
    return _hashed(tuple(groups))


@lru_cache(4096)
def _hashed(groups: tuple[tuple[str, str | int], ...]) -> tuple[int, ...]:
    texts = [
        f"{name}={value}" for name, value in sorted(groups) if len(str(value)) <= _LONGEST_VALUE
    ]
    return tuple(xxh32_intdigest(text.encode()) % 0xFFFF + 1 for text in texts)


@lru_cache(4096)
def joined(context: tuple[int, ...], profile: tuple[int, ...]) -> int:
    """The segments of a record: half from each side, or more if the other has fewer."""
    half = SEGMENTS // 2
    chosen = list(dict.fromkeys([*context[:half], *profile[:half], *context, *profile]))
    return sum(segment << 16 * place for place, segment in enumerate(chosen[:SEGMENTS]))


def of_profile(document: bytes, context: Message | None = None) -> int:
    """The segments of a user with this profile document, in this context."""
    attributes = current(document).get("attributes") if document else None
    return joined(segments_of(context), segments_of(attributes))
