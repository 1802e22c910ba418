"""Where a model runs, and the fastest exact way to run it there."""

import gc
import platform
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memefuse.features.errors import ModelError

Module = TypeVar("Module", bound=nn.Module)

LARGEST_SHARED_BATCH = 64  # Unless there are more cores than that. It bounds the memory.


class Device:
    """`auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""

    def __init__(self, name: str = "auto") -> None:
        present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        present = ["cuda", *present] if present and torch.cuda.is_available() else []
        present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
        if name not in ("auto", *present):
            raise ModelError(f"no device {name!r} here. Use --device auto, {', '.join(present)}.")
        self.name = present[0] if name == "auto" else name
        self.is_cuda = self.name.startswith("cuda")
        self.batch_size = 64 if self.is_cuda else 8 if self.name == "cpu" else 32
        # Only OpenMP lets one thread have a count of its own.
        has_lanes = self.name == "cpu" and torch.backends.openmp.is_available()
        self._lanes = torch.get_num_threads() if has_lanes else 1
        self._is_settled = False

    def batch_for(self, memes_per_core: int) -> int:
        """A batch size for `run_rows`."""
        each = max(1, min(memes_per_core, LARGEST_SHARED_BATCH // self._lanes))
        return max(self.batch_size, self._lanes * each)

    def place(self, model: Module) -> Module:
        """Move a model here and make it ready for inference."""
        if self.name == "cpu" and _onednn_is_faster():
            for module in model.modules():
                if type(module) is nn.Linear:
                    module.__class__ = _OneDnnLinear
        return model.to(self.name).eval()

    def run(
        self, forward: Callable[..., Sequence[Tensor]], **inputs: Tensor
    ) -> list[NDArray[np.float32]]:
        """Call `forward` on tensors moved here, and return its outputs as finite arrays."""
        if self.is_cuda:
            inputs = {name: tensor.pin_memory() for name, tensor in inputs.items()}
        inputs = {
            name: tensor.to(self.name, non_blocking=self.is_cuda) for name, tensor in inputs.items()
        }
        # Some models overflow in half precision; such a batch is run again in full.
        for half in (True, False) if self.is_cuda else (False,):
            with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=half):
                # A copy, since a view would keep all the hidden states alive.
                outputs = [output.cpu().float().numpy().copy() for output in forward(**inputs)]
            if all(np.isfinite(output).all() for output in outputs):
                return outputs
        raise ModelError("the model gave values that are not finite. Check its weights.")

    def run_rows(
        self, forward: Callable[..., Sequence[Tensor]], **inputs: Tensor
    ) -> list[NDArray[np.float32]]:
        """The same, where every input and output has a row for each meme.

        Each core takes some rows through the whole model, so none waits at every operation.
        """
        if not 1 < self._lanes <= len(next(iter(inputs.values()))):
            return self.run(forward, **inputs)
        if not self._is_settled:  # Some models, such as BigBird, rebuild parts in their first pass.
            self.run(forward, **{name: x[:1] for name, x in inputs.items()})
            self._is_settled = True
        parts = zip(*(x.tensor_split(self._lanes) for x in inputs.values()), strict=True)
        named = (dict(zip(inputs, part, strict=True)) for part in parts)
        outputs = self._pool.map(lambda part: self.run(forward, **part), named)
        return [np.concatenate(rows) for rows in zip(*outputs, strict=True)]

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        """A thread for each lane, in which torch uses one core."""
        pool, started = ThreadPoolExecutor(self._lanes), threading.Barrier(self._lanes)

        def start(_: int) -> None:
            torch.get_num_threads()  # A thread's first call takes up the process's count.
            torch.set_num_threads(1)
            started.wait()

        try:
            list(pool.map(start, range(self._lanes)))
        except BaseException:
            started.abort()
            raise
        finally:
            torch.set_num_threads(self._lanes)  # Or later threads would get one core too.
        return pool

    def release(self) -> None:
        """Give back the memory of models and batches that are no longer referred to."""
        gc.collect()
        if self.is_cuda:
            torch.cuda.empty_cache()
        elif self.name == "mps":
            torch.mps.empty_cache()

    @staticmethod
    def is_out_of_memory(error: RuntimeError) -> bool:
        # MPS has no exception type of its own for this.
        return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.name) if self.is_cuda else self.name
        return {"device": name, "compute": "float16" if self.is_cuda else "float32"}


class _OneDnnLinear(nn.Linear):
    """The same float32 product through oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():  # A picture with no boxes.
            return super().forward(input)
        return super().forward(input.contiguous().to_mkldnn()).to_dense()


def _onednn_is_faster() -> bool:
    # torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. On Intel's it wins.
    listing = Path("/proc/cpuinfo")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AuthenticAMD" in (listing.read_text() if listing.exists() else platform.processor())
    )
