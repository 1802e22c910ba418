"""Reading Telegram's export of a chat, in which each message with a picture is a meme."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from memefuse.pipeline.data.pictures import has_picture_suffix
from memefuse.pipeline.data.table import Table, table_from_dicts
from memefuse.pipeline.data.text_column import POST

_REPLACED = {"text", "text_entities", "photo", "file", "file_name", "thumbnail"}


def adapt(table: Table, chosen: Mapping[str, str]) -> Table:
    """Give each picture a row, with its message as the post. Other tables are unchanged."""
    if table.sheet != "messages" or all(row.get("type") != "message" for _, row in table.rows):
        return table
    said = "text" if chosen.get("text") == "text" else POST
    rows = [
        (number, _other_cells(message) | {"photo": picture, said: _plain(message.get("text"))})
        for number, message in table.rows
        if (picture := _picture(message))
    ]
    if not rows:  # A chat without pictures is a dataset of texts.
        texts = ((n, message, _plain(message.get("text"))) for n, message in table.rows)
        rows = [(n, _other_cells(message) | {"text": text}) for n, message, text in texts if text]
        return table_from_dicts(table.path, rows, table.unit, table.sheet) if rows else table
    flat = table_from_dicts(table.path, rows, table.unit, table.sheet)
    return replace(flat, roles={"image": "photo"})


def _picture(message: Mapping[str, Any]) -> object:
    """Its photo, or a picture that was sent as a file. One that was not exported will fail."""
    if message.get("type") == "service":  # Such as a change of the group's own photo.
        return None
    file, kind = message.get("file"), str(message.get("mime_type"))
    is_picture = kind.startswith("image/") or has_picture_suffix(str(file))
    return message.get("photo") or (file if is_picture else None)


def _plain(text: object) -> str:
    """A message without its styles. Each piece is a text, or an object that has one."""
    pieces = text if isinstance(text, list) else [text]
    return "".join(str((p.get("text") if isinstance(p, dict) else p) or "") for p in pieces)


def _other_cells(message: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in message.items() if name not in _REPLACED}
