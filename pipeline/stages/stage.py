"""`Stage`: a recipe's stage, resolved to exact weights and to its folder in the cache."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memefuse.cache import DigestMemo, StageStore, digest_json, read_pin, write_pin
from memefuse.cache.pins import read_pins
from memefuse.features import EARLIER_NAMES, Extractor, ModelError
from memefuse.features.base import FOLDER_MARK, Signature
from memefuse.features.int8 import INT8_VERSION
from memefuse.features.regions import Imported
from memefuse.features.weights import find_commit, unavailable
from memefuse.pipeline.data.media.loader import LOADER_VERSION
from memefuse.pipeline.options import EXACT, INT8
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.recipes.recipe import REGIONS
from memefuse.pipeline.stages.imports import open_store, pin_import

COMMIT = re.compile(r"[0-9a-f]{40}")
SIGNATURE_KEYS = ("extractor", "version", "settings", "weights", "import", "code")


class Source(NamedTuple):
    """The column of an earlier stage that gives one of a stage's inputs."""

    stage: "Stage"
    column: str


@dataclass(frozen=True)
class Stage:
    name: str
    extractor: Extractor
    store: StageStore
    weights_absent: bool  # The weights are local files that this machine does not have.
    sources: Mapping[str, Source] = field(default_factory=dict)
    absence: str | None = None  # A message for absent weights, where the usual advice is wrong.

    @property
    def signature(self) -> Signature:
        return {key: value for key, value in self.store.identity.items() if key in SIGNATURE_KEYS}

    @property
    def is_int8(self) -> bool:
        return self.store.identity["precision"] == INT8

    @property
    def stored_apart(self) -> set[str]:
        """Large optional columns, stored apart. A detector's stay with the boxes they match."""
        return {*self.extractor.sequences} - {*self.extractor.outputs}

    def record(self) -> dict[str, object]:
        """All that is needed to compute the same features again."""
        files = self.extractor.model_dump(include={*self.extractor.weight_settings} - {"revision"})
        return {**files, **self.store.spec}

    def read_stored(self, keys: Iterable[object], column: str) -> dict[object, Any]:
        """By key, the values that the cache has. Nothing is computed."""
        usable = [key for key in keys if isinstance(key, str)]
        self.store.verify(usable, [column])
        lacking = set(self.store.missing(usable, [column]))
        stored = [key for key in usable if key not in lacking]
        return dict(zip(stored, self.store.read(stored, column), strict=True))

    def require_weights(self) -> None:
        if self.absence:
            raise ModelError(self.absence)
        if self.weights_absent:
            raise unavailable(
                self.extractor, "its files are absent, and the cache lacks some memes"
            )
        self.extractor.require_libraries()


def open_stage(
    name: str,
    recipe: StageRecipe,
    root: Path,
    precision: str,
    sources: Mapping[str, Source] | None = None,
) -> Stage:
    """Resolve a stage and its cache key. A pinned model needs no weights and no network."""
    sources, recipe = sources or {}, pin_import(name, recipe, root)
    extractor, weights, absent = _find_own_weights(recipe, root) or _find_repository(recipe, root)
    loadable = (stage for stage, _ in sources.values() if not stage.weights_absent)
    extractor = extractor.with_sources({stage.name: stage.extractor for stage in loadable})
    unkeyed = {*extractor.weight_settings, *extractor.warning_settings}
    is_int8 = precision == INT8 and extractor.has_int8
    identity: dict[str, Any] = {
        "extractor": EARLIER_NAMES.get(recipe.kind, recipe.kind),
        "version": extractor.version,
        **({"code": recipe.source_digest} if recipe.source_digest else {}),
        # With None left out, a later release can add a setting and keep today's keys.
        "settings": extractor.model_dump(exclude=unkeyed, exclude_none=True),
        "weights": weights,
        "precision": EXACT,
        # A model that has no int8 form keeps its key, so that its rows serve both precisions.
        **({"precision": INT8, INT8: INT8_VERSION} if is_int8 else {}),
        **({"image_loader": LOADER_VERSION} if "image" in extractor.reads else {}),
    }
    # A caption is hashed into its row's key like any text, so the stage that wrote it is left out.
    if upstream := {
        part: s.stage.store.spec["key"] for part, s in sources.items() if part != "text"
    }:
        identity["upstream"] = upstream
    folder = name
    if isinstance(extractor, Imported):
        identity["import"] = read_pin(root, weights)  # Tells apart imports that share a name.
        folder = REGIONS  # An import is stored once, whatever the stages that serve it are called.
    return Stage(name, extractor, open_store(root, folder, identity, extractor), absent, sources)


class _Weights(NamedTuple):
    extractor: Extractor  # With the settings that load exactly these weights.
    identity: str  # The same wherever the files lie.
    absent: bool = False


def _find_own_weights(recipe: StageRecipe, root: Path) -> _Weights | None:
    """Identify weights that are not a model repository: files, or a library's released ones."""
    written = recipe.extractor.model_dump(include={*recipe.extractor.weight_settings})
    name = "@".join(value for value in written.values() if value)
    extractor = recipe.extractor.locate(recipe.find)
    digested = []

    def digest(path: Path) -> str:
        digested.append(path)
        with DigestMemo(root, path) as memo:
            return memo.digest(path)

    try:
        weights = extractor.identify(digest)
    except OSError as error:
        # A folder that exists without its files is still being written, so its pin does not apply.
        is_absent = isinstance(error, FileNotFoundError) and not recipe.find("model").is_dir()
        if is_absent and (pinned := _pinned_weights(root, name)):
            return _Weights(extractor, pinned, absent=True)
        raise unavailable(recipe.extractor, f"{error.filename}: {error.strerror}") from error
    if weights and digested:
        write_pin(root, name, weights, digested[-1].resolve())
    return _Weights(extractor, weights) if weights else None


def _pinned_weights(root: Path, name: str) -> str | None:
    """The weights that the cache pinned for this name while they could be read."""
    if len(known := {*read_pins(root, name).values()}) > 1:
        raise ModelError(
            f"the model {name} is absent, and this cache has met {len(known)} different ones of "
            "that name. Put back the one that you mean, or fill a new cache with that one alone."
        )
    return next(iter(known), None)


def _find_repository(recipe: StageRecipe, root: Path) -> _Weights:
    folder = recipe.find("model")
    weights = _identify_repository(recipe.extractor, folder, root)
    if from_folder := weights.startswith(FOLDER_MARK):
        source = {"model": str(folder), "revision": None}
    else:
        source = dict(zip(("model", "revision"), weights.rsplit("@", 1), strict=True))
    absent = from_folder and not folder.is_dir()
    return _Weights(recipe.extractor.model_copy(update=source), weights, absent)


def _identify_repository(extractor: Extractor, folder: Path, root: Path) -> str:
    """`REPOSITORY@COMMIT`, or `folder@DIGEST`."""
    name = extractor.model + (f"@{extractor.revision}" if extractor.revision else "")
    if folder.is_dir():
        files = {p.relative_to(folder).as_posix(): p for p in extractor.model_files(folder)}
        with DigestMemo(root, folder) as memo:
            weights = FOLDER_MARK + digest_json({n: memo.digest(path) for n, path in files.items()})
    elif COMMIT.fullmatch(extractor.revision or "") and "/" in extractor.model:
        return name
    elif pinned := _pinned_weights(root, name):
        return pinned
    elif extractor.model.startswith((".", "/", "~")):
        raise unavailable(extractor, f"no folder {folder}")
    else:
        weights = "@".join(find_commit(extractor))
    write_pin(root, name, weights, folder.resolve() if folder.is_dir() else None)
    return weights
