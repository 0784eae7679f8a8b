"""Items whose vectors point alike: vectors sent with them, or made from their text.

Beside the arrays of `Directions`, vectors made from text come with

    digests  uint64 (items,)  of the model's name and the text, so that only changes are read again
"""

import logging
from collections import Counter

import numpy as np
from xxhash import xxh3_64_intdigest

from upwell.algorithms.content.text import MAX_CHARACTERS, is_numbers
from upwell.algorithms.parts.item_directions import Directions, directions
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.schema.messages import Message
from upwell.settings import Settings

log = logging.getLogger(__name__)

Model = Directions


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    own = settings.methods.embedding
    return _from_text(data, own.model, previous) if own.model else _as_sent(data, own.attribute)


def _as_sent(data: TrainingData, attribute: str) -> Arrays | None:
    vectors = {}
    for item, fields in data.catalogue():
        sent = fields.get("embedding") or fields.get("attributes", {}).get(attribute)
        if is_numbers(sent) and any(sent):
            vectors[item] = (np.array(sent, float) / max(map(abs, sent))).astype(np.float32)
    if not vectors:
        return None
    ((length, count),) = Counter(map(len, vectors.values())).most_common(1)
    if count < len(vectors):
        log.warning("Left out %d vectors that are not %d long", len(vectors) - count, length)
    items = [item for item, vector in vectors.items() if len(vector) == length]
    return directions(np.array(items), np.array([vectors[i] for i in items]), data.item_count)


def _from_text(data: TrainingData, model: str, previous: Arrays | None) -> Arrays | None:
    from upwell.algorithms.content.sentence_model import embedded

    texts = {item: text for item, fields in data.catalogue() if (text := _text_of(fields))}
    if not texts:
        return None
    digests = np.zeros(max(texts) + 1, np.uint64)
    digests[list(texts)] = [xxh3_64_intdigest(f"{model}\n{t}".encode()) for t in texts.values()]
    vectors = {}
    if previous and "digests" in previous:
        rows = dict(zip(previous["digests"].tolist(), previous["rows"].tolist(), strict=False))
        held = ((item, rows.get(int(digests[item]), -1)) for item in texts)
        vectors = {item: previous["vectors"][row] for item, row in held if row >= 0}
    if changed := [item for item in texts if item not in vectors]:
        vectors.update(zip(changed, embedded(model, [texts[i] for i in changed]), strict=True))
    arrays = directions(np.array(list(vectors)), np.array(list(vectors.values())), data.item_count)
    return arrays | {"digests": digests}


def _text_of(fields: Message) -> str:
    labels = ", ".join([*fields.get("categories", ()), *fields.get("tags", ())])
    parts = (fields.get("title"), labels, fields.get("description"))
    return ". ".join(filter(None, parts))[:MAX_CHARACTERS]
