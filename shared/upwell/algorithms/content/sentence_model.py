"""Runs a pretrained sentence model with ONNX Runtime. Only the worker imports this."""

from pathlib import Path

import numpy as np

from upwell.base.arrays import Array
from upwell.errors import UpwellError

_FILES = ("tokenizer.json", "onnx/model.onnx")
_TOKENS, _BATCH = 256, 32


def embedded(model: str, texts: list[str]) -> Array:
    """Each text's token vectors, summed. `model` is a folder, or a name on the Hugging Face Hub."""
    try:
        from huggingface_hub import hf_hub_download
        from onnxruntime import InferenceSession  # type: ignore[import-untyped]
        from tokenizers import Padding, Tokenizer, Truncation
    except ImportError:
        raise UpwellError('methods.embedding.model needs: pip install "upwell[text]"') from None

    vocabulary, network = (
        str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)
        for name in _FILES
    )
    described = Tokenizer.from_file(vocabulary)
    described.truncation, described.padding = Truncation(_TOKENS), Padding()
    tokenizer = described.compile()
    session = InferenceSession(network, providers=["CPUExecutionProvider"])
    # Texts of like length share a batch, so that little of it is padding.
    order, sums = np.argsort(list(map(len, texts))), []
    for start in range(0, len(texts), _BATCH):
        batch = tokenizer.encode_batch([texts[at] for at in order[start : start + _BATCH]])
        inputs = {
            "input_ids": np.array([each.ids for each in batch]),
            "attention_mask": np.array([each.attention_mask for each in batch]),
            "token_type_ids": np.array([each.type_ids for each in batch]),
        }
        tokens = session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()})[0]
        sums.append(np.einsum("btf,bt->bf", tokens, inputs["attention_mask"]))
    return np.concatenate(sums, dtype=np.float32)[np.argsort(order)]
