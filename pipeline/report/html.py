"""Rendering self-contained HTML pages from the templates in `parts/`."""

import base64
import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

PARTS = Path(__file__).parent / "parts"
# Many Linux machines have no Bengali font, so a page with Bengali text embeds one.
BENGALI = re.compile("[\u0980-\u09ff]")


def render(name: str, context: Mapping[str, Any], scripts: Sequence[str] = ()) -> str:
    """Render the template `name`, inlining these files as one script. The page may run no other."""
    context = {**context, "script": _join_scripts(scripts) if scripts else None}
    environment = Environment(
        loader=FileSystemLoader(PARTS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["figure"] = lambda value: "\u2013" if value is None else f"{value:.3f}"
    template = environment.get_template(name)
    page = template.render(context, font=None)
    if BENGALI.search(page):
        font = base64.b64encode((PARTS / "NotoSansBengali.woff2").read_bytes()).decode()
        page = template.render(context, font=font)
    return page


def _join_scripts(names: Sequence[str]) -> dict[str, str]:
    source = "\n".join((PARTS / name).read_text(encoding="utf-8") for name in names)
    return {"source": source, "digest": base64.b64encode(sha256(source.encode()).digest()).decode()}
