"""Scoring yes/no questions with a vision-language model's logits, without generating text."""

import inspect
import logging
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import Cache

from memefuse.features.device import Device, Outputs
from memefuse.features.errors import is_out_of_memory
from memefuse.features.questions import Questions, TokenisedQuestions

log = logging.getLogger(__name__)


class Answerer:
    """Encodes the picture and the text once, and runs every question from that KV cache."""

    def __init__(self, model: Any, questions: Questions, device: Device) -> None:
        self._model, self._questions, self._device = model, questions, device
        # transformers has renamed this argument.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if is_renamed else "past_key_values"
        model.get_output_embeddings().register_forward_hook(self._refine_logits)
        self._forward = self._together
        if not self._can_share_cache():
            log.warning("this model must read the picture again for each question, which is slower")
            self._forward = self._apart

    def answer(self, tokenised: TokenisedQuestions) -> Outputs:
        """The first question's hidden state at each layer, and each question's log-odds of yes."""
        return self._device.run(partial(self._forward, tokenised.endings), **tokenised.first)

    def _can_share_cache(self) -> bool:
        """Whether sharing the KV cache gives the same result as a full forward pass.

        Some models let the picture attend to the question, or cannot copy their cache.
        """
        picture = Image.linear_gradient("L").convert("RGB")
        tokenised = self._questions.tokenise(picture, "good morning")
        reference = partial(self._apart, tokenised.endings[:1])
        whole = self._device.run(reference, **tokenised.first)[0][-1]
        try:
            shared = self.answer(tokenised)[0][-1]
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            return False
        tolerance = 1e-3 if self._model.dtype == torch.float32 else 0.1
        return bool(np.linalg.norm(shared - whole) <= tolerance * np.linalg.norm(whole))

    def _together(self, endings: list[list[int]], **first: Tensor) -> list[Tensor]:
        start = self._with_ending(first, len(endings[0]), [])
        read = self._model(**start, use_cache=True, logits_to_keep=1)
        [cache] = [part for part in read.values() if isinstance(part, Cache)]
        place = first["input_ids"].device
        copies: Any = torch.zeros(len(endings), dtype=torch.long, device=place)
        cache.reorder_cache(copies)
        # No token attends to those after it, so padding at the end needs no mask.
        longest = max(map(len, endings))
        padded = [ending + ending[-1:] * (longest - len(ending)) for ending in endings]
        output = self._model(
            input_ids=torch.tensor(padded, device=place),
            **{self._cache_name: cache},
            output_hidden_states=True,
            logits_to_keep=longest - min(map(len, endings)) + 1,
        )
        lasts = [len(ending) - longest - 1 for ending in endings]
        logits = torch.stack([row[last] for row, last in zip(output.logits, lasts, strict=True)])
        return [torch.stack([s[0, lasts[0]] for s in output.hidden_states]), self._log_odds(logits)]

    def _apart(self, endings: list[list[int]], **first: Tensor) -> list[Tensor]:
        states, logits = [], []
        for ending in endings:
            inputs = self._with_ending(first, len(endings[0]), ending)
            output = self._model(**inputs, output_hidden_states=True, use_cache=False)
            states.append(torch.stack([state[0, -1] for state in output.hidden_states]))
            logits.append(output.logits[0, -1])
        return [states[0], self._log_odds(torch.stack(logits))]

    def _with_ending(
        self, inputs: dict[str, Tensor], cut: int, ending: list[int]
    ) -> dict[str, Tensor]:
        """The inputs with their last `cut` tokens replaced by `ending`, and masks to match."""
        ids, changed = inputs["input_ids"], {}
        for name, values in inputs.items():
            if name == "labels":  # Some processors prepare for training.
                continue
            if values.shape[:2] == ids.shape:
                filler = values[:, -1:].repeat_interleave(len(ending), dim=1)
                values = torch.cat(
                    [values[:, :-cut], ids.new_tensor([ending]) if name == "input_ids" else filler],
                    1,
                )
            changed[name] = values.to(self._model.dtype) if values.is_floating_point() else values
        return changed

    def _refine_logits(self, head: nn.Linear, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """Recompute the yes and no logits in float32. bfloat16 rounds them to about 1/8."""
        ids, logits = [*self._questions.yes, *self._questions.no], logits.float()
        with self._device.precision(half=False):
            bias = None if head.bias is None else head.bias[ids].float()
            logits[..., ids] = nn.functional.linear(
                inputs[0].float(), head.weight[ids].float(), bias
            )
        return logits

    def _log_odds(self, logits: Tensor) -> Tensor:
        yes, no = (logits[:, ids] for ids in (self._questions.yes, self._questions.no))
        return yes.logsumexp(1) - no.logsumexp(1)
