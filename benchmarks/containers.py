"""How fast `features` reads a dataset from each container, beside its loose files.

The model costs almost nothing, so that reading shows. With a real one the differences vanish.
"""

import argparse
import io
import json
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from feed import RECIPE, run_apart
from timing import compare, measure

from memefuse.pipeline import Meme, read_dataset

PER_PART = 1000
ROW_GROUP = 100  # As the hub's converter has them.


def record(meme: Meme) -> dict[str, Any]:
    return {"id": meme.id, "text": meme.text, "label": meme.label, "split": meme.split}


def pictures(memes: Sequence[Meme]) -> list[tuple[str, bytes]]:
    return [(meme.image.name, meme.image.read_bytes()) for meme in memes if meme.image]


def write_zip(memes: Sequence[Meme], folder: Path) -> None:
    with zipfile.ZipFile(folder / "memes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        rows = []
        for meme, (name, data) in zip(memes, pictures(memes), strict=True):
            rows.append(json.dumps({**record(meme), "image": name}))
            archive.writestr(f"images/{name}", data)
        archive.writestr("memes.jsonl", "\n".join(rows))


def write_tar(memes: Sequence[Meme], folder: Path) -> None:
    for start in range(0, len(memes), PER_PART):
        part = memes[start : start + PER_PART]
        with tarfile.open(folder / f"{start:06}.tar", "w") as archive:
            for key, (meme, (_, data)) in enumerate(zip(part, pictures(part), strict=True), start):
                for kind, content in (("jpg", data), ("json", json.dumps(record(meme)).encode())):
                    member = tarfile.TarInfo(f"{key:09}.{kind}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def write_parquet(memes: Sequence[Meme], folder: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    for start in range(0, len(memes), PER_PART):
        part = memes[start : start + PER_PART]
        cells = ({"bytes": data, "path": name} for name, data in pictures(part))
        rows = [{**record(meme), "image": cell} for meme, cell in zip(part, cells, strict=True)]
        path = folder / f"{start // PER_PART:04}.parquet"
        parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=ROW_GROUP)


WRITERS = {"zip": write_zip, "tar": write_tar, "parquet": write_parquet}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    memes = read_dataset(arguments.data).memes
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (recipe := scratch / "recipe.toml").write_text(RECIPE)
        run_apart("save_model", scratch, "cpu")
        for kind, write in WRITERS.items():
            (scratch / kind).mkdir()
            write(memes, scratch / kind)

        def extract(data: Path) -> float:
            flags = ["--recipe", str(recipe), "--cache", tempfile.mkdtemp(dir=scratch)]
            flags += ["--shard", "1/1"]  # A shard leaves out the search for copies.
            return measure(["features", str(data), "--features", "image", *flags]).seconds

        places = [arguments.data, *(scratch / kind for kind in WRITERS)]
        rounds = [[extract(place) for place in places] for _ in range(arguments.rounds)]
        loose, *packed = zip(*rounds, strict=True)
        for kind, seconds in zip(WRITERS, packed, strict=True):
            compare(f"{kind}: loose files", loose, seconds)


if __name__ == "__main__":
    main()
