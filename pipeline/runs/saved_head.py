"""Loading a run's head. A custom head's code is imported only if the user names it."""

import json
import logging
from collections.abc import Collection
from pathlib import Path

from memefuse.classifiers import HEADS, Head, load_head
from memefuse.classifiers.errors import UntrustedTypes
from memefuse.classifiers.state import MODEL_FILE
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.recipes import Recipe
from memefuse.pipeline.recipes.plugins import (
    HEAD_GROUP,
    blank_head,
    class_name,
    installed,
    normalise,
)

log = logging.getLogger(__name__)


def read_head(folder: Path, recipe: Recipe, given: str | None, trust: Collection[str]) -> Head:
    """Load a run's head. `given` is the user's `--head`, and `trust` their `--trust`."""
    record = json.loads((folder / MODEL_FILE).read_bytes())
    trained, digest = record["head"], record.get("source_digest")
    if given is not None:
        given = normalise(given, Path(), HEAD_GROUP)
        if class_name(given) != class_name(trained):
            raise InputError(f"--head {given}: the run was trained with the head {trained}.")
    if digest is None or trained in HEADS:
        return load_head(folder)
    if given is None and trained in installed(HEAD_GROUP):
        given = trained
    if given is None and class_name(recipe.default_head) == class_name(trained):
        given = recipe.default_head
    unnamed = InputError(
        f"the run was trained with the head {trained}, and a run folder cannot name code to run. "
        + (
            f"If you trust that code, pass --head {trained}, with its path on this machine."
            if ":" in trained
            else "Install the package that has it."
        )
    )
    if given is None and "saved_with" not in record:
        raise unnamed
    named = None if given is None else blank_head(given)
    if named and named.source_digest != digest:
        log.warning("%s has changed since the run was trained, and so may its scores", given)
    try:
        return load_head(folder, named, trust)
    except UntrustedTypes as error:
        if given is None and not trained.startswith("sklearn."):
            raise unnamed from error
        raise InputError(
            f"{folder}: {error} If you trust them, pass --trust {','.join(error.names)}."
        ) from error
