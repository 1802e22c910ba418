"""Handling img2dataset's output: shard metadata files and rows of failed downloads."""

import logging
import re
from collections.abc import Container
from dataclasses import replace

from memefuse.pipeline.data.columns import has_column
from memefuse.pipeline.data.table import Table

log = logging.getLogger(__name__)

_RECORD = re.compile(r"(\d+)(\.parquet|_stats\.json)")


def is_shard_record(name: str, beside: Container[str]) -> bool:
    """Whether a file only describes a shard that lies beside it."""
    if not (found := _RECORD.fullmatch(name)):
        return False
    shards = {found[1], f"{found[1]}.tar", f"{found[1]}.parquet"} - {name}
    return any(shard in beside for shard in shards)


def keep_downloaded(table: Table) -> Table:
    """Drop failed downloads from an img2dataset Parquet table. Other tables are unchanged."""
    if table.path.suffix != ".parquet" or not {"key", "status"} <= set(table.header):
        return table
    failed = {n: row for n, row in table.rows if str(row["status"]).startswith("failed")}
    if "error_message" in table.header and not ("image" in table.roles or "jpg" in table.header):
        log.warning("%s only describes a shard. Give its folder, for the pictures.", table.path)
    if failed:
        line, row = next(iter(failed.items()))
        log.warning(
            "%s: the download failed (%s), so the row is left out. Such rows: %d.",
            *(table.place(line), row.get("error_message") or row["status"], len(failed)),
        )
    roles = table.roles | ({} if has_column(table.header, "id") else {"id": "key"})
    return replace(table, rows=[row for row in table.rows if row[0] not in failed], roles=roles)
