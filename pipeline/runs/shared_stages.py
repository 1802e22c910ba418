"""The stages of a shared run: no path, and of a local model only the files that it loads."""

import json
import logging
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from memefuse.cache import digest_json
from memefuse.features.fitted import Fitted
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.recipes import StageRecipe, read_recipe
from memefuse.pipeline.runs.saved_run import SavedRun, damaged
from memefuse.pipeline.runs.stage_records import copy_name
from memefuse.pipeline.stages.stage import open_stage

log = logging.getLogger(__name__)

# A checkpoint's folder may also have a trainer's arguments, logs, notes and data.
CONFIG = re.compile(
    r"((generation|(video_)?(pre)?processor|tokenizer|adapter|sentence_\w+)_)?config\.json"
    r"|config_sentence_transformers\.json"
)
LOADED = re.compile(
    r"(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin|pth)(\.index\.json)?"
    r"|(tokenizer|vocab|merges|added_tokens|special_tokens_map|chat_template|modules|spiece|spm"
    r"|sentencepiece(\.bpe)?|bpe|dict)\.(json|txt|jinja|model|codes)"
)
PLACE = re.compile(r"(\w*_)?(path|file|dir)")  # Such as transformers' `_name_or_path`.
QUOTED_PATH = re.compile(r'"(~?/[^"/]+/[^"]*)"')


def share_stages(run: SavedRun, draft: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Copy the run's local models. Gives the stages' records, and what each one still needs."""
    records, needs, renamed = {}, {}, dict[str, str]()
    for name, stage in run.record.stages.items():
        identity, weights = dict(stage.identity), stage.identity["weights"]
        files = stage.model_dump(include={"model", "weights"}, exclude_none=True)
        local = [key for key, value in files.items() if value.startswith(("/", ".", "~"))]
        if "code" in identity:
            refuse_paths(f"stage {name}", identity)
            needs[name] = f"a --recipe with the extractor {identity['extractor']}, and its files"
        elif weights.startswith("import:"):
            needs[name] = f"the new memes' features, from `cache import --name {stage.model}`"
        elif (run.folder / copy_name(weights)).is_dir():
            if weights not in renamed:
                recipe = stage.recipe(run.folder, read_recipe("default"))
                if _identify(name, recipe, Path(recipe.extractor.model)) != weights:
                    raise damaged(run.folder / copy_name(weights), "its files have changed")
                renamed[weights] = _copy_model(name, recipe, draft, renamed)
            identity["weights"] = renamed[weights]
        elif local:
            needs[name] = "a --recipe that points to its weights, of which the run has no copy"
        files |= dict.fromkeys(local, f"./{copy_name(identity['weights'])}")
        key = digest_json(identity)[:16]
        records[name] = {**files, "stage": stage.stage, "key": key, "identity": identity}
    return records, needs


def _copy_model(name: str, recipe: StageRecipe, draft: Path, renamed: dict[str, str]) -> str:
    """Copy a model, and give the identity of its weights, which depends on the files kept."""
    extractor, source, copy = recipe.extractor, Path(recipe.extractor.model), draft / "model-new"
    description = extractor.description_file if isinstance(extractor, Fitted) else None
    for file in extractor.model_files(source):
        (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if file.name == description or CONFIG.fullmatch(file.name):
            kept = json.loads(data := file.read_bytes(), object_hook=without_places)
            if file.name == description:
                kept["training"] = {}
                refuse_paths(f"the model of stage {name}", kept.get("base_model"))
                if trained_on := kept.get("trained_on"):
                    weights = trained_on["weights"]
                    trained_on["weights"] = renamed.get(weights, weights)
            # Unchanged bytes keep the stage's key, and so the rows that a cache has for it.
            target.write_bytes(data if kept == json.loads(data) else json.dumps(kept).encode())
        elif LOADED.fullmatch(file.name):
            shutil.copyfile(file, target)
        else:
            log.info("%s: its model's %s is left out", name, file.relative_to(source))
    final = draft / copy_name(found := _identify(name, recipe, copy))
    shutil.rmtree(final, ignore_errors=True)  # Two models may have differed only in other files.
    copy.rename(final)
    return found


def _identify(name: str, recipe: StageRecipe, folder: Path) -> str:
    moved = replace(recipe, extractor=recipe.extractor.model_copy(update={"model": str(folder)}))
    with tempfile.TemporaryDirectory() as cache:
        return str(open_stage(name, moved, Path(cache), "exact").signature["weights"])


def without_places(config: dict[str, Any]) -> dict[str, Any]:
    """A JSON object without the entries in which a library notes where its files lay."""
    return {k: v for k, v in config.items() if not (PLACE.fullmatch(k) and isinstance(v, str))}


def refuse_paths(what: str, needed: object) -> None:
    """Refuse a path in JSON data that scoring needs, and so cannot be left out."""
    if found := QUOTED_PATH.search(json.dumps(needed, ensure_ascii=False)):
        raise InputError(
            f"the run cannot be shared: {what} names {found[1]}, which only this machine has. "
            "Train it again without that path, such as on a model from the hub."
        )
