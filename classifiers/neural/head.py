"""`NetworkHead`: the base class that trains, stores and runs a torch network for each seed."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, PrivateAttr

from memefuse.classifiers.base import Arrays, Head, Validation, select_prefix
from memefuse.classifiers.blocks import Floats, Inputs, Integers

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memefuse.classifiers.neural.loop import Examples, Labelled

START = "start/"  # Prefix of the pretrained weights that every seed starts from.


class NetworkHead(Head):
    """Base class of heads that are torch networks, trained with AdamW and early stopping.

    A subclass implements `_study`, `_build` and `_examples`.

    Attributes:
        epochs: The maximum number of epochs. The one with the lowest validation loss is kept.
        patience: The epochs without improvement before training stops, if they span 100 steps.
        batch_size: The memes in a batch.
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay, which is not applied to biases or norms.
        dropout: The dropout rate.
    """

    epochs: int = Field(default=100, ge=1)
    patience: int = Field(default=3, ge=1)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    dropout: float = Field(default=0.3, ge=0, lt=1)

    _network: "nn.Module | None" = PrivateAttr(None)  # Kept, since building a BERT takes seconds.
    _groups: Integers = PrivateAttr()  # Of the memes that `_study` gets.

    @abstractmethod
    def _study(self, inputs: Inputs) -> None:
        """Fit the preprocessing. Store what `_build` and `_examples` need in the trained state."""

    @abstractmethod
    def _build(self, classes: int) -> "nn.Module":
        """A new network, with `requires_grad` off for its frozen weights."""

    @abstractmethod
    def _examples(self, inputs: Inputs) -> "Examples":
        """Preprocess the inputs into a source of batches for the network."""

    def _rate_of(self, weight: str) -> float:
        """The learning rate of the parameter with this name."""
        return self.learning_rate

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes = self._count_classes(y)
        if validation is None:
            inputs, y, groups, validation = self._hold_out(inputs, y, groups)
        self._groups = np.arange(len(y)) if groups is None else groups
        self._facts, self._arrays, self._network = {"classes": classes}, {}, None
        self._study(inputs)
        train, held_out = self._labelled(inputs, y), self._labelled(*validation)
        for index in range(self.seeds):
            trained = self._fit_seed(self.seed + index, train, held_out)
            self._arrays |= {f"seed{index}/{n}": weight.numpy() for n, weight in trained.items()}
        for name in trained:
            self._arrays.pop(START + name, None)
        return self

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

    def _fit_seed(self, seed: int, train: "Labelled", held_out: "Labelled") -> "dict[str, Tensor]":
        import torch

        from memefuse.classifiers.neural.loop import Loop, Schedule, has_bfloat16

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
        schedule = Schedule(
            self.epochs,
            self.batch_size,
            seed,
            self.patience,
            decays=self.fine_tunes,
            mixed_precision=self.fine_tunes and has_bfloat16(self._fine_tuning.device),
        )
        show = self._fine_tuning.show if self.fine_tunes else None
        return Loop(network, optimiser, schedule, show).fit(train, held_out)

    def _labelled(self, inputs: Inputs, y: Integers) -> "Labelled":
        from memefuse.classifiers.neural.loop import Labelled

        return Labelled(self._examples(inputs), y, self._weigh(y))


def _tensors(arrays: Arrays, prefix: str) -> "dict[str, Tensor]":
    import torch

    return {name: torch.from_numpy(array) for name, array in select_prefix(arrays, prefix).items()}
