"""Decompresses a record batch up to a limit. Kafka's clients inflate whatever they are sent."""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam
from lz4.frame import LZ4FrameDecompressor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Producers close a batch at 16 KB to 1 MB by default, and Java's counts that after compression.
MAX_BATCH_BYTES = 32 << 20
_MAX_FRAMES = 1000  # producers write one, and each costs a copy of those after it
_JAVA_SNAPPY, _JAVA_SNAPPY_HEADER_BYTES = b"\x82SNAPPY\0", 16


def inflated(codec: int, packed: bytes) -> bytes:
    """`codec` is Kafka's number for it. Raises if the data is damaged, or passes the limit."""
    return _CODECS[codec](packed)


def _check_size(size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise ValueError(
            f"it inflates to over {MAX_BATCH_BYTES >> 20} MiB; lower its producer's batch.size"
        )


def _inflate_frames(new_decompressor: Callable[[], Any], packed: bytes) -> bytes:
    frames: list[bytes] = []
    size = 0
    while packed:
        if len(frames) == _MAX_FRAMES:
            raise ValueError(f"it holds over {_MAX_FRAMES:,} compressed frames")
        decompressor = new_decompressor()
        frames.append(decompressor.decompress(packed, MAX_BATCH_BYTES - size + 1))
        _check_size(size := size + len(frames[-1]))
        if not decompressor.eof:
            raise ValueError("its compressed data is cut short")
        packed = decompressor.unused_data
    return b"".join(frames)


def _inflate_snappy(packed: bytes) -> bytes:
    content = bytearray()
    for block in _snappy_blocks(packed):
        _check_size(len(content) + cramjam.snappy.decompress_raw_len(block))
        content += memoryview(cramjam.snappy.decompress_raw(block))
    return bytes(content)


def _snappy_blocks(packed: bytes) -> Iterator[bytes]:
    """Java writes a header, then each block after its length. Others write one bare block."""
    if not packed.startswith(_JAVA_SNAPPY):
        yield packed
        return
    end = _JAVA_SNAPPY_HEADER_BYTES
    while end < len(packed):
        start = end + 4
        end = start + int.from_bytes(packed[end:start])
        yield packed[start:end]


_CODECS: dict[int, Callable[[bytes], bytes]] = {
    0: bytes,
    1: partial(_inflate_frames, partial(zlib.decompressobj, 16 + zlib.MAX_WBITS)),  # gzip
    2: _inflate_snappy,
    3: partial(_inflate_frames, LZ4FrameDecompressor),
    4: partial(_inflate_frames, zstd.ZstdDecompressor),
}
