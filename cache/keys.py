"""Digests and cache keys: SHA-256 truncated to 128 bits, in hex.

Changing how they are computed makes every stored row unreachable.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

KEY_LENGTH = 32
BLOCK_BYTES = 2**20


def digest_bytes(data: bytes) -> str:
    """Hash bytes.

    Args:
        data: The bytes to hash.

    Returns:
        The first 32 hex digits of their SHA-256.
    """
    return sha256(data).hexdigest()[:KEY_LENGTH]


def digest_file(path: Path) -> str:
    digest = sha256()
    for block in read_blocks(path):
        digest.update(block)
    return digest.hexdigest()[:KEY_LENGTH]


def read_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_BYTES):
            yield block


def digest_json(value: object) -> str:
    """Hash plain data, whatever the order of its dictionaries' keys.

    Args:
        value: Any data that JSON can hold.

    Returns:
        A digest of 32 hex digits.
    """
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def row_key(digests: Mapping[str, str]) -> str:
    """Compute the cache key of one row.

    Args:
        digests: The digest of each input that the row's stage reads, by the input's name.

    Returns:
        A key of 32 hex digits.
    """
    return row_keys({name: [digest] for name, digest in digests.items()})[0]


def row_keys(digests: Mapping[str, Sequence[object]]) -> list[str]:
    """`row_key` for many rows at once. `digests` has, for each input, one digest per row."""
    names = sorted(digests)
    form = ",".join(f"{name.replace('%', '%%')}=%s" for name in names)
    rows = map(form.__mod__, zip(*(digests[name] for name in names), strict=True))
    return [digest.hexdigest()[:KEY_LENGTH] for digest in map(sha256, map(str.encode, rows))]
