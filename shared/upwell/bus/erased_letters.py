"""Keeps the dead letters from giving away what an erasure removed."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from upwell.base.paging import pages_of
from upwell.bus.dead_letters import WITHHELD, opened
from upwell.schema.messages import MAX_ID_LENGTH, Message
from upwell.schema.owners import Owner
from upwell.store.logs import Logs
from upwell.store.marks import Marks

_PAGE = 200
_PLACE = ("kind", "partition", "offset", "bus_time")
_STRING_OR_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|[^\s"{}\[\],:;=&]+')


def screened(letters: Iterable[bytes], logs: Logs) -> Iterator[Message]:
    """Each letter, opened. Of one that names somebody erased since, only its place is left."""
    for page in pages_of(map(opened, letters), _PAGE):
        named = list(map(_named_in, page))
        owners = list(set[Owner]().union(*named))
        marks = dict(zip(owners, logs.marks(owners), strict=True))
        for letter, own in zip(page, named, strict=True):
            if any(_erased_since(marks[owner], letter.get("bus_time", 0)) for owner in own):
                yield {"reason": WITHHELD} | {
                    name: letter[name] for name in _PLACE if name in letter
                }
            else:
                yield letter


def _erased_since(marks: Marks, time: int) -> bool:
    return marks.erasure.time >= time or marks.account_at(time) == ""


def _named_in(letter: Message) -> set[Owner]:
    """Its key and its owner; if no owner is plain to see, anything in it that could be an id."""
    if letter.get("kind") == "items":
        return set()
    text, owners = _text(letter, "message"), set[Owner]()
    with contextlib.suppress(orjson.JSONDecodeError):
        owners = set() if letter.get("kind") == "mapping" else _owners_of(orjson.loads(text))
    # Dropping the zero bytes lays bare the ASCII in UTF-16.
    words = {_text(letter, "key"), *(() if owners else _words_in(text.replace("\0", "")))}
    ids = (word for word in words if 0 < len(word) <= MAX_ID_LENGTH)
    return owners | {Owner(word, is_visitor) for word in ids for is_visitor in (False, True)}


def _owners_of(message: Any) -> set[Owner]:
    """None if it has only a session's id, since the user's may be under a misspelt name."""
    fields = message if isinstance(message, dict) else {}
    found = {
        name: Owner(str(fields[name]), name != "user_id")
        for name in ("user_id", "anonymous_id", "session_id", "merge_from")
        if type(fields.get(name)) in (str, int) and fields[name] != ""
    }
    return set(found.values()) if found.keys() & {"user_id", "anonymous_id"} else set()


def _words_in(text: str) -> Iterator[str]:
    for word in map(_unquoted, _STRING_OR_WORD.findall(text)):
        yield word
        if '"' in word and len(word) < len(text):  # JSON that was encoded twice
            yield from _words_in(word)


def _text(letter: Message, name: str) -> str:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return base64.b64decode(letter[f"{name}_base64"]).decode(errors="replace")
    return str(letter.get(name, ""))


def _unquoted(word: str) -> str:
    with contextlib.suppress(orjson.JSONDecodeError):
        return str(orjson.loads(word)) if word.startswith('"') else word
    return word.strip('"')
