"""A recipe's stage, tied to exact weights and to its folder in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path

from memefuse.cache import DigestMemo, StageStore, digest_json, read_pin, write_pin
from memefuse.features import Extractor
from memefuse.features.weights import find_commit, unavailable
from memefuse.pipeline.data.images import LOADER_VERSION
from memefuse.pipeline.paths import expand
from memefuse.pipeline.recipes import StageRecipe

COMMIT = re.compile(r"[0-9a-f]{40}")
FOLDER_MARK = "folder@"


@dataclass(frozen=True)
class Stage:
    name: str
    extractor: Extractor
    store: StageStore
    weights_absent: bool  # They came from a folder that this machine does not have.

    def record(self) -> dict[str, object]:
        """All that is needed to compute the same features again."""
        return {"model": self.extractor.model, **self.store.spec}

    def require_weights(self) -> None:
        if self.weights_absent:
            raise unavailable(self.extractor, "no such folder, and the cache lacks some memes")


def open_stage(name: str, recipe: StageRecipe, root: Path, precision: str) -> Stage:
    """Work out a stage's key. Once a cache has met a model, this needs no weights or network."""
    extractor = recipe.extractor
    folder = recipe.base / expand(extractor.model)
    weights = _identify_weights(extractor, folder, root)
    from_folder = weights.startswith(FOLDER_MARK)
    if from_folder:
        source = {"model": str(folder), "revision": None}
    else:
        source = dict(zip(("model", "revision"), weights.rsplit("@", 1), strict=True))
    identity = {
        "extractor": recipe.kind,
        "version": extractor.version,
        # With None left out, a later release can add a setting and keep today's keys.
        "settings": extractor.model_dump(exclude={"model", "revision"}, exclude_none=True),
        "weights": weights,
        "precision": precision,
        **({"image_loader": LOADER_VERSION} if "image" in extractor.reads else {}),
    }
    store = StageStore(root, name, identity)
    absent = from_folder and not folder.is_dir()
    return Stage(name, extractor.model_copy(update=source), store, absent)


def _identify_weights(extractor: Extractor, folder: Path, root: Path) -> str:
    """`REPOSITORY@COMMIT`, or `folder@DIGEST`, which is the same wherever the folder lies."""
    name = extractor.model + (f"@{extractor.revision}" if extractor.revision else "")
    if folder.is_dir():
        files = [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
        with DigestMemo(root, folder) as memo:
            weights = FOLDER_MARK + digest_json({path.name: memo.digest(path) for path in files})
    elif COMMIT.fullmatch(extractor.revision or "") and "/" in extractor.model:
        return name
    elif pinned := read_pin(root, name):
        return pinned
    elif extractor.model.startswith((".", "/", "~")):
        raise unavailable(extractor, f"no folder {folder}")
    else:
        weights = "@".join(find_commit(extractor))
    write_pin(root, name, weights)
    return weights
