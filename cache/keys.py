"""Digests: SHA-256 cut to 128 bits, as hex. Changing one orphans every stored row."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

KEY_LENGTH = 32


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:KEY_LENGTH]


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


def digest_json(value: object) -> str:
    """Digest plain data, whatever the order of its dictionaries."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def row_key(digests: Mapping[str, str]) -> str:
    """The key of one row, from the digest of each input that its stage reads."""
    return key_maker(list(digests))(list(digests.values()))


def key_maker(names: Sequence[str]) -> Callable[[Sequence[str]], str]:
    """The same for many rows, each given as its digests in the order of `names`."""
    form = ",".join(f"{name}={{{names.index(name)}}}" for name in sorted(names))
    return lambda digests: digest_bytes(form.format(*digests).encode())
