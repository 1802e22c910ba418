"""`NetworkHead`: the base class that trains, stores and runs a torch network for each seed."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, PrivateAttr

from memefuse.classifiers.base import StandardHead, Validation
from memefuse.classifiers.blocks import Examples as Examples
from memefuse.classifiers.blocks import Floats, Inputs, Integers, Labelled
from memefuse.classifiers.fusion import Concatenation
from memefuse.classifiers.state import Arrays, select_prefix

if TYPE_CHECKING:
    from torch import Tensor, nn

START = "start/"  # Prefix of the pretrained weights that every seed starts from.


class NetworkHead(StandardHead):
    """Base class of heads that are torch networks, trained with AdamW and early stopping.

    A subclass implements `_prepare`, `_build` and `_examples`.

    Attributes:
        epochs: The maximum number of epochs. The one with the lowest validation loss is kept.
        patience: The epochs without improvement before training stops, if they span 100 steps.
        batch_size: The memes in a batch.
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay, which is not applied to biases or norms.
        dropout: The dropout rate.
    """

    stops_early = True

    epochs: int = Field(default=100, ge=1)
    patience: int = Field(default=3, ge=1)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    dropout: float = Field(default=0.3, ge=0, lt=1)

    _network: "nn.Module | None" = PrivateAttr(None)  # Kept, since building a BERT takes seconds.
    _groups: Integers = PrivateAttr()  # Of the memes that `_prepare` gets.

    @abstractmethod
    def _prepare(self, inputs: Inputs) -> None:
        """Fit the preprocessing. Store what `_build` and `_examples` need in the trained state."""

    @abstractmethod
    def _build(self, classes: int) -> "nn.Module":
        """A new network, with `requires_grad` off for its frozen weights."""

    @abstractmethod
    def _examples(self, inputs: Inputs) -> Examples:
        """Preprocess the inputs into a source of batches for the network."""

    def _rate_of(self, weight: str) -> float:
        """The learning rate of the parameter with this name."""
        return self.learning_rate

    def _learn(self, inputs: Inputs, y: Integers, groups: Integers, val: Validation | None) -> None:
        assert val is not None
        self._facts["classes"], self._groups, self._network = int(y.max()) + 1, groups, None
        self._prepare(inputs)
        splits = [(self._examples(x), own, self._weigh(own)) for x, own in ((inputs, y), val)]
        for index in range(self.seeds):
            trained = self._fit_seed(self.seed + index, *splits)
            self._arrays |= {f"seed{index}/{n}": weight.numpy() for n, weight in trained.items()}
        for name in trained:
            self._arrays.pop(START + name, None)

    def predict_seeds(self, inputs: Inputs) -> Floats:
        from memefuse.classifiers.neural.loop import predict

        arrays = self._fitted_arrays()
        if self._network is None:
            self._network = self._build(self._facts["classes"])
        examples, network = self._examples(inputs), self._network.to(self._fine_tuning.device)
        logits = []
        for index in range(self.seeds):
            network.load_state_dict(_tensors(arrays, START) | _tensors(arrays, f"seed{index}/"))
            logits.append(predict(network, examples, self.batch_size))
        return np.stack([each.softmax(1).numpy() for each in logits])

    def _fit_seed(self, seed: int, train: Labelled, held_out: Labelled) -> "dict[str, Tensor]":
        import torch

        from memefuse.classifiers.neural.loop import ClassifierLoop, has_bfloat16

        torch.manual_seed(seed)
        network = self._build(self._facts["classes"])
        network.load_state_dict(network.state_dict() | _tensors(self._arrays, START))
        network.to(self._fine_tuning.device)
        groups: dict[tuple[float, float], list[Any]] = {}
        for name, weight in network.named_parameters():
            if weight.requires_grad:
                decay = self.weight_decay if weight.ndim > 1 else 0.0
                groups.setdefault((self._rate_of(name), decay), []).append(weight)
        optimiser = torch.optim.AdamW(
            [{"params": p, "lr": rate, "weight_decay": d} for (rate, d), p in groups.items()],
            fused=True,
        )
        loop = ClassifierLoop(
            network, optimiser, self.epochs, self.batch_size, seed, train, held_out
        )
        loop.patience = self.patience
        if self.needs.fine_tunes:
            loop.decays, loop.show = True, self._fine_tuning.show
            loop.mixed_precision = has_bfloat16(self._fine_tuning.device)
        return loop.fit()

    def _fit_scaling(self, vectors: Inputs) -> None:
        """Learn to standardise the vector features. There may be none."""
        self._facts["widths"] = {}
        if vectors:
            self._keep_scaling(Concatenation.fit(vectors)[0])

    def _scaled(self, vectors: Inputs, memes: int) -> Floats:
        return self._scaling()(vectors) if vectors else np.empty((memes, 0), np.float32)


def _tensors(arrays: Arrays, prefix: str) -> "dict[str, Tensor]":
    import torch

    return {name: torch.from_numpy(array) for name, array in select_prefix(arrays, prefix).items()}
