"""`Stage`: a recipe's stage, resolved to exact weights and to its folder in the cache."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memefuse.cache import DigestMemo, StageStore, digest_json, read_pins, write_pin
from memefuse.cache.imports import ImportStore, current_parts
from memefuse.features import EARLIER_NAMES, Extractor, ModelError
from memefuse.features.base import FOLDER_MARK, Signature
from memefuse.features.formulas import Prompts
from memefuse.features.imported import Imported, ImportedVectors
from memefuse.features.int8 import INT8_VERSION
from memefuse.features.weights import find_commit, unavailable
from memefuse.pipeline.data.media.loader import LOADER_VERSION
from memefuse.pipeline.options import EXACT, INT8
from memefuse.pipeline.recipes import StageRecipe
from memefuse.pipeline.recipes.recipe import REGIONS
from memefuse.pipeline.stages.keys import Failure, Keys, usable

COMMIT = re.compile(r"[0-9a-f]{40}")
SIGNATURE_KEYS = ("extractor", "version", "settings", "weights", "import", "code")
NOT_STORED = Failure("the cache has no row for it")

NO_IMPORT = "the cache holds no import named {0!r}. Run `memefuse cache import DATA FILES` first."
LOST_IMPORT = (
    "the values that were imported as {0!r} for this run are not in the cache, and no others may "
    "stand in. Copy the cache that has them, or import the same file for the same dataset again."
)
NO_IMPORTED_ROW = (
    "no row was imported as {0!r} for its id, picture and text. "
    "Add one with `memefuse cache import DATA FILE --name {0}`"
)
REPLACED_IMPORT = (
    "no row was imported as {0!r} for its id, picture and text, among the run's values. That name "
    "now stands for others. Train again, or import the run's own file again and then this "
    "meme's row"
)


class Upstream(NamedTuple):
    """The column of an earlier stage that gives one of a stage's inputs."""

    stage: "Stage"
    column: str


@dataclass(frozen=True)
class Stage:
    name: str
    extractor: Extractor
    store: StageStore
    weights_absent: bool  # The weights are local files that this machine does not have.
    sources: Mapping[str, Upstream] = field(default_factory=dict)
    absence: str | None = None  # A message for absent weights, where the usual advice is wrong.
    # Set for an import, which has a store and no encoder: what to say of a meme that it lacks.
    why_not_imported: str | None = None

    @property
    def signature(self) -> Signature:
        return {key: value for key, value in self.store.identity.items() if key in SIGNATURE_KEYS}

    @property
    def source_signatures(self) -> dict[str, Signature]:
        return {source.name: source.signature for source, _ in self.sources.values()}

    @property
    def reads(self) -> set[str]:
        """The parts of a meme that its values depend on, through earlier stages too."""
        own = {part for part in self.extractor.reads if part not in self.sources}
        return own.union(*(source.stage.reads for source in self.sources.values()))

    @property
    def is_int8(self) -> bool:
        return self.store.identity["precision"] == INT8

    @property
    def stored_apart(self) -> set[str]:
        """Large optional columns, stored apart. A detector's stay with the boxes they match."""
        return {*self.extractor.sequences} - {*self.extractor.outputs}

    def models(self, sequences: Collection[str]) -> list[str]:
        """The `model_key` of its own model, and then of any that it borrows to embed prompts."""
        own = model_key(self.extractor, sequences, self.is_int8)
        if isinstance(self.extractor, Prompts):
            return [own, model_key(self.sources["text.embedding"].stage.extractor)]
        return [own]

    def record(self) -> dict[str, object]:
        """All that is needed to compute the same features again."""
        files = self.extractor.model_dump(include={*self.extractor.weight_settings} - {"revision"})
        return {**files, **self.store.spec}

    @property
    def can_run(self) -> bool:
        with suppress(ModelError):
            self.require_weights()
            return True
        return False

    def require_weights(self) -> None:
        if self.absence:
            raise ModelError(self.absence)
        if self.weights_absent:
            raise unavailable(
                self.extractor, "its files are absent, and the cache lacks some memes"
            )
        self.extractor.require_libraries()

    def stored(self, keys: Keys, columns: Collection[str]) -> Keys:
        """The keys, with the recorded failure or NOT_STORED for each that the store lacks."""
        known = self.store.failures
        lacking: dict[object, Failure] = {
            key: Failure(known[key]) if key in known else NOT_STORED
            for key in self.store.missing(usable(keys), columns)
        }
        return [lacking.get(key, key) for key in keys]


def model_key(extractor: Extractor, sequences: Collection[str] = (), is_int8: bool = False) -> str:
    """A loaded model's key. Stages that differ only in their input share one model."""
    settings = extractor.model_dump(exclude={"caption", "picture"})
    return f"{type(extractor)} {settings} {sorted(sequences)} {is_int8}"


def or_earlier(keys: Keys, earlier: Keys) -> Keys | None:
    """Stored keys, with the earlier release's for each that is not. None if neither is stored."""
    served = [then if now is NOT_STORED else now for now, then in zip(keys, earlier, strict=True)]
    return None if NOT_STORED in served else served


def open_stage(
    name: str,
    recipe: StageRecipe,
    root: Path,
    precision: str,
    sources: Mapping[str, Upstream] | None = None,
) -> Stage:
    """Resolve a stage and its cache key. A pinned model needs no weights and no network."""
    if isinstance(recipe.extractor, ImportedVectors):
        return _open_vectors(name, recipe, root)
    sources = sources or {}
    extractor, weights, absent = _find_own_weights(recipe, root) or _find_repository(recipe, root)
    loadable = (stage for stage, _ in sources.values() if not stage.weights_absent)
    extractor = extractor.with_sources({stage.name: stage.extractor for stage in loadable})
    identity = _identity(recipe, extractor, weights, precision)
    # A caption is hashed into its row's key like any text, so the stage that wrote it is left out.
    if upstream := {
        part: s.stage.store.spec["key"] for part, s in sources.items() if part != "text"
    }:
        identity["upstream"] = upstream
    if not isinstance(extractor, Imported):
        store = StageStore(root, name, identity, exact=precision == EXACT)
        return Stage(name, extractor, store, absent, sources)
    # The latest pin tells apart imports that share a name.
    identity["import"] = next(reversed(read_pins(root, weights).values()), None)
    store = StageStore(root, REGIONS, identity)  # Stored once, whatever its stages are called.
    if not store.folder.exists():
        return Stage(name, extractor, store, False, absence=NO_IMPORT.format(extractor.model))
    return Stage(name, extractor, store, False, why_not_imported="no regions were imported for it")


def _identity(
    recipe: StageRecipe, extractor: Extractor, weights: str, precision: str
) -> dict[str, Any]:
    """All that determines a stage's values, apart from the stages that it reads."""
    unkeyed = {*extractor.weight_settings, *extractor.warning_settings}
    is_int8 = precision == INT8 and extractor.has_int8
    return {
        "extractor": EARLIER_NAMES.get(recipe.kind, recipe.kind),
        "version": extractor.version,
        **({"code": recipe.source_digest} if recipe.source_digest else {}),
        # With None left out, a later release can add a setting and keep today's keys.
        "settings": extractor.model_dump(exclude=unkeyed, exclude_none=True),
        "weights": weights,
        "precision": EXACT,  # In half precision too, so that one cache serves all machines.
        # A model that has no int8 form keeps its key, so that its rows serve both precisions.
        **({"precision": INT8, INT8: INT8_VERSION} if is_int8 else {}),
        **({"image_loader": LOADER_VERSION} if extractor.reads_own("image") else {}),
    }


def _open_vectors(name: str, recipe: StageRecipe, root: Path) -> Stage:
    """An import's stage, pinned to its current parts unless a saved run has pinned it already."""
    model, pinned = recipe.extractor.model or name, recipe.extractor.model_dump()["parts"]
    extractor = ImportedVectors(model=model, parts=(parts := pinned or current_parts(root, model)))
    identity = _identity(recipe, extractor, f"import:{model}", EXACT)
    store = ImportStore(root, name, identity, model, parts)
    if not store.shards:
        absence = (LOST_IMPORT if parts else NO_IMPORT).format(model)
        return Stage(name, extractor, store, False, absence=absence)
    reason = (REPLACED_IMPORT if store.is_replaced else NO_IMPORTED_ROW).format(model)
    return Stage(name, extractor, store, False, why_not_imported=reason)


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
