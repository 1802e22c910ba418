"""Digests and cache keys: SHA-256 truncated to 128 bits, in hex.

Changing how they are computed makes every stored row unreachable.
"""

import json
from collections.abc import Mapping, Sequence
from hashlib import file_digest, sha256
from pathlib import Path

KEY_LENGTH = 32


def digest_bytes(data: bytes) -> str:
    """Hash bytes.

    Args:
        data: The bytes to hash.

    Returns:
        The first 32 hex digits of their SHA-256.
    """
    return sha256(data).hexdigest()[:KEY_LENGTH]


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, sha256).hexdigest()[:KEY_LENGTH]


def digest_json(value: object) -> str:
    """Hash plain data, whatever the order of its dictionaries' keys.

    Args:
        value: Any data that JSON can hold.

    Returns:
        A digest of 32 hex digits.
    """
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def row_keys(digests: Mapping[str, Sequence[object]]) -> list[str]:
    """Compute the cache keys of some rows.

    Args:
        digests: For each input that the rows' stage reads, by its name, each row's digest.

    Returns:
        A key of 32 hex digits for each row.
    """
    names = sorted(digests)
    form = ",".join(f"{name.replace('%', '%%')}=%s" for name in names)
    rows = map(form.__mod__, zip(*(digests[name] for name in names), strict=True))
    return [digest.hexdigest()[:KEY_LENGTH] for digest in map(sha256, map(str.encode, rows))]
