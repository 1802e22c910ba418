"""The feature cache: immutable, content-addressed HDF5 shards. It knows nothing of models."""

from memefuse.cache.files import write_atomically, write_json
from memefuse.cache.keys import digest_bytes, digest_json, row_keys
from memefuse.cache.memo import DigestMemo
from memefuse.cache.models import keep_model, read_pins, write_pin
from memefuse.cache.rewriting import compact
from memefuse.cache.shard import CacheError, DamagedShardError
from memefuse.cache.store import StageStore
from memefuse.cache.upkeep import find_damage, find_waste, list_stages, remove_files
from memefuse.cache.writer import ShardWriter

__all__ = [
    "CacheError",
    "DamagedShardError",
    "DigestMemo",
    "ShardWriter",
    "StageStore",
    "compact",
    "digest_bytes",
    "digest_json",
    "find_damage",
    "find_waste",
    "keep_model",
    "list_stages",
    "read_pins",
    "remove_files",
    "row_keys",
    "write_atomically",
    "write_json",
    "write_pin",
]
