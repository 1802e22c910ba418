"""Digests: SHA-256 cut to 128 bits, as hex. Changing one orphans every stored row."""

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

KEY_LENGTH = 32
BLOCK_BYTES = 2**20


def digest_bytes(data: bytes) -> str:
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
    """Digest plain data, whatever the order of its dictionaries."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def row_key(digests: Mapping[str, str]) -> str:
    """The key of one row, from the digest of each input that its stage reads."""
    return row_keys({name: [digest] for name, digest in digests.items()})[0]


def row_keys(digests: Mapping[str, Sequence[object]]) -> list[str]:
    """The same for many rows, from each input's digest in every row."""
    names = sorted(digests)
    form = ",".join(f"{name.replace('%', '%%')}=%s" for name in names)
    rows = map(form.__mod__, zip(*(digests[name] for name in names), strict=True))
    return [digest.hexdigest()[:KEY_LENGTH] for digest in map(sha256, map(str.encode, rows))]
