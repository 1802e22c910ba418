"""Training with checkpoints of the weights, the optimiser and the progress, to resume a `fit`."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.classifiers.neural.loop import Loop, trained_weights
from memefuse.features.fitted import WEIGHTS_FILE
from memefuse.pipeline.errors import InputError
from memefuse.pipeline.fitting.job import STATE_FILE, is_fitted
from memefuse.pipeline.workers import show_batches

log = logging.getLogger(__name__)

FORMAT = 1
SAVE_SECONDS = 60.0

Weights = dict[str, Tensor]


def train_once(
    new_loop: Callable[[], Loop],
    description: BaseModel,
    path: Path,
    what: str,
    as_saved: Callable[[Weights], Weights] = dict,
    indent: int | None = 2,
) -> None:
    """Train, and write the description to `path` with the weights beside it, unless it is there.

    A checkpoint resumes only for the same description, which holds all that decides the weights.
    """
    state, identity = path.with_name(STATE_FILE), digest_json(description.model_dump())
    if not is_fitted(path, description, what):
        loop, saved_at = new_loop(), time.monotonic()
        loop.show = show_batches
        if state.exists():
            _restore(loop, state, identity)

        def checkpoint(ends_epoch: bool) -> None:
            nonlocal saved_at
            if ends_epoch or time.monotonic() - saved_at > SAVE_SECONDS:
                _save(loop, state, identity)
                saved_at = time.monotonic()

        weights = {name: tensor.half() for name, tensor in as_saved(loop.fit(checkpoint)).items()}
        with write_atomically(path.with_name(WEIGHTS_FILE)) as temporary:
            temporary.write_bytes(save(weights))
        write_json(path, description.model_dump(), indent)
    state.unlink(missing_ok=True)


def _save(loop: Loop, path: Path, identity: str) -> None:
    groups = {"now": trained_weights(loop.network), "best": loop.best}
    groups |= {str(n): state for n, state in loop.optimiser.state_dict()["state"].items()}
    tensors = {f"{g}/{n}": t.cpu() for g, group in groups.items() for n, t in group.items()}
    facts = {"format": FORMAT, "identity": identity, "step": loop.step, "history": loop.history}
    with write_atomically(path) as temporary:
        temporary.write_bytes(save(tensors, {"facts": json.dumps(facts)}))


def _restore(loop: Loop, path: Path, identity: str) -> None:
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["facts"])
            for key in list(file.keys()):
                group, name = key.split("/")
                groups[group][name] = file.get_tensor(key).clone()
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Remove it to start again.") from error
    if (facts["format"], facts["identity"]) != (FORMAT, identity):
        raise InputError(
            f"{path} is from a training with another corpus, other features or other "
            "settings. Go on with those, remove it, or choose another --out."
        )
    loop.network.load_state_dict(loop.network.state_dict() | groups.pop("now"))
    loop.step, loop.history, loop.best = facts["step"], facts["history"], groups.pop("best", {})
    moments = {int(number): state for number, state in groups.items()}
    # Keep the new optimiser's learning rates, which the schedule takes as its base rates.
    loop.optimiser.load_state_dict({**loop.optimiser.state_dict(), "state": moments})
    log.info("going on from step %d, in %s", loop.step, path)
