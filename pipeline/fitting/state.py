"""Training checkpoints: the weights, optimiser state and progress, for resuming a `fit`."""

import json
import logging
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from memefuse.cache import write_atomically
from memefuse.classifiers.neural.loop import Progress
from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
SAVE_SECONDS = 60.0


class TrainingState:
    """Restores the checkpoint at `path`, if any. One with another `identity` is refused."""

    def __init__(
        self, path: Path, identity: str, network: nn.Module, optimiser: torch.optim.Optimizer
    ) -> None:
        self._path, self._identity = path, identity
        self._network, self._optimiser = network, optimiser
        self._saved = time.monotonic()
        self.progress = self._restore() if path.exists() else Progress()

    def save_every(self, seconds: float) -> None:
        if time.monotonic() - self._saved > seconds:
            self.save()

    def save(self) -> None:
        frozen = {name for name, p in self._network.named_parameters() if not p.requires_grad}
        now = {name: t for name, t in self._network.state_dict().items() if name not in frozen}
        groups = {"now": now, "best": self.progress.best}
        groups |= {str(n): state for n, state in self._optimiser.state_dict()["state"].items()}
        tensors = {f"{g}/{n}": t.cpu() for g, group in groups.items() for n, t in group.items()}
        facts = {
            "format": FORMAT,
            "identity": self._identity,
            "step": self.progress.step,
            "history": self.progress.history,
        }
        with write_atomically(self._path) as temporary:
            temporary.write_bytes(save(tensors, {"facts": json.dumps(facts)}))
        self._saved = time.monotonic()

    def _restore(self) -> Progress:
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        try:
            with safe_open(self._path, "pt") as file:
                facts = json.loads(file.metadata()["facts"])
                for key in list(file.keys()):
                    group, name = key.split("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self._path} is damaged. Remove it to start again.") from error
        if (facts["format"], facts["identity"]) != (FORMAT, self._identity):
            raise InputError(
                f"{self._path} is from a training with another corpus, other features or other "
                "settings. Go on with those, remove it, or choose another --out."
            )
        self._network.load_state_dict(self._network.state_dict() | groups.pop("now"))
        best = groups.pop("best", {})
        moments = {int(number): state for number, state in groups.items()}
        # Keep the new optimiser's learning rates, which the schedule takes as its base rates.
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": moments})
        log.info("going on from step %d, in %s", facts["step"], self._path)
        return Progress(facts["step"], best, facts["history"])
