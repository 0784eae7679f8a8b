"""The terms of a catalogue item, in any language, as hashes."""

import math
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import regex
from xxhash import xxh32_intdigest

from upwell.algorithms.content.stop_words import STOP_WORDS
from upwell.schema.messages import Message

MAX_CHARACTERS = 2000  # of a field: its opening says what it is about
_LONGEST_LABEL = 60  # a longer attribute is prose
_TITLE_COUNT, _LABEL_COUNT, _PROSE_COUNT = 1.0, 1.5, 0.25
_STOP_WORD_SHARE = 0.02
_MOST_NUMBERS = 16  # a longer list of them is a vector
_BIN_WIDTH = 0.4  # in natural logs: a factor of 1.5

_WORD = regex.compile(r"\w+")
_CHARACTER = regex.compile(r".\p{M}*")
# Complex_Context is Thai, Lao, Khmer, Myanmar and the Tai scripts. Korean has spaces, but joins
# particles to its words.
_UNSPACED = regex.compile(
    r"(?:[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=Complex_Context}]&&\p{L}]\p{M}*)+",
    regex.VERSION1,
)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()


def _bigrams(run: regex.Match[str]) -> str:
    pairs = " ".join(map("".join, pairwise(_CHARACTER.findall(run[0]))))
    return f" {pairs or run[0]} "


def words(text: str) -> list[str]:
    """Case-folded words; where a script has no spaces, each pair of neighbouring characters."""
    text = _folded(text)
    return _WORD.findall(text if text.isascii() else _UNSPACED.sub(_bigrams, text))


def _bins(name: str, number: float) -> Iterator[tuple[str, float]]:
    """A number spread over three bins of a log scale, so that near numbers share most of them."""
    position = math.asinh(number) / _BIN_WIDTH
    nearest = round(position)
    offset = position - nearest
    shares = ((0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2)  # a B-spline
    for step, share in enumerate(shares):
        yield f"{name}~{nearest + step}", share


def is_numbers(value: object) -> bool:
    return isinstance(value, list) and all(type(each) in (int, float) for each in value)


def terms_of(document: Message) -> tuple[list[int], list[float]]:
    """The 32-bit hash of each occurrence of a term in an item, and how much it counts."""
    tags = document.get("tags") or ()
    labels = [
        (f"category:{_folded(name)}", _LABEL_COUNT) for name in document.get("categories") or ()
    ]
    labels += [(f"tag:{_folded(tag)}", _LABEL_COUNT) for tag in tags]
    prose = words(document.get("description") or "") + words(" ".join(tags))
    for name, held in (document.get("attributes") or {}).items():
        if is_numbers(held) and len(held) > _MOST_NUMBERS:
            continue
        for value in held if isinstance(held, list) else [held]:
            if isinstance(value, str) and len(value) > _LONGEST_LABEL:
                prose += words(value)
            elif isinstance(value, str | bool):
                labels.append((f"{name}={_folded(str(value))}", _LABEL_COUNT))
            elif value is not None:
                labels += _bins(name, value)
    title = words(document.get("title") or "")
    terms = title + prose + [label for label, _ in labels]
    counts = [_TITLE_COUNT] * len(title) + [_PROSE_COUNT] * len(prose)
    counts += [count for _, count in labels]
    for at, term in enumerate(terms):
        if term in STOP_WORDS:
            counts[at] *= _STOP_WORD_SHARE
    return list(map(xxh32_intdigest, map(str.encode, terms))), counts
