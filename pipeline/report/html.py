"""Rendering self-contained HTML pages from the templates in `parts/`."""

import base64
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

PARTS = Path(__file__).parent / "parts"
# Many Linux machines have no Bengali font, so a page with Bengali text embeds one.
BENGALI = re.compile("[\u0980-\u09ff]")


def render(name: str, context: Mapping[str, Any], script: str | None = None) -> str:
    """Render the template `name`, inlining the file `script`. The page may run no other script."""
    context = {**context, "script": script and _read_script(script)}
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


def _read_script(name: str) -> dict[str, str]:
    source = (PARTS / name).read_text(encoding="utf-8")
    return {"source": source, "digest": base64.b64encode(sha256(source.encode()).digest()).decode()}
