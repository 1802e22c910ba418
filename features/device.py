"""`Device`: runs models on the CPU, CUDA or MPS, and handles precision, batching and threads."""

import gc
import os
import platform
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memefuse.features.cards import choose_device
from memefuse.features.errors import ModelError

Module = TypeVar("Module", bound=nn.Module)
Forward = Callable[..., Sequence[Tensor]]
Outputs = list[NDArray[np.float32]]

LARGEST_SHARED_BATCH = 64  # Bounds the memory, unless there are more cores than this.
SMALL_MODEL = 5_000_000  # With fewer parameters, a call's overhead exceeds a few memes' compute.
CUDA_STREAMS = 3  # One batch is copied in, one is computed, and one is copied out.


class Device:
    """The device that models run on. `name` is `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.

    On the CPU, a batch is split over *lanes*: threads that each run the model on one core. With
    `exact`, all arithmetic is in float32.
    """

    has_own_siglip = True  # Whether it runs `features.siglip`, and not transformers' towers.

    def __init__(self, name: str = "auto", exact: bool = False) -> None:
        self.name, self.exact, self.cores = choose_device(name), exact, torch.get_num_threads()
        self.is_cuda = self.name.startswith("cuda")
        self.batch_size = 64 if self.is_cuda else 8 if self.name == "cpu" else 32
        # Only OpenMP lets each thread set its own torch thread count.
        has_lanes = self.name == "cpu" and torch.backends.openmp.is_available()
        self._lanes = self.cores if has_lanes else 1
        # The batches in flight. With a second one, no lane waits for the slowest.
        self.streams = CUDA_STREAMS if self.is_cuda else min(2, self._lanes)
        self._all_cores = threading.RLock()
        self._is_warmed_up = False
        self.rounds_to: torch.dtype | None = None  # What `round_linear_layers` has chosen.
        if self.is_cuda:
            # cuDNN's attention builds a plan for every new shape, and texts have many lengths.
            torch.backends.cuda.enable_cudnn_sdp(False)
            # Each thread keeps a plan for each shape of each convolution: by default, up to 2 GB.
            os.environ.setdefault("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", "1000")
            if exact:  # By default, convolutions keep only 10 of float32's 23 bits.
                torch.backends.cudnn.allow_tf32 = False

    @cached_property
    def half(self) -> torch.dtype | None:
        """The half-precision dtype, or None for float32. It prefers bfloat16 for its range."""
        if self.exact or not self.is_cuda:
            return None
        is_ampere_or_later = torch.cuda.get_device_capability(self.name) >= (8, 0)
        return torch.bfloat16 if is_ampere_or_later else torch.float16

    def batch_for(self, memes_per_core: int) -> int:
        """A batch size for `run_rows` that gives each core about this many memes."""
        each = max(1, min(memes_per_core, LARGEST_SHARED_BATCH // self._lanes))
        return max(self.batch_size, self._lanes * each)

    def place(self, model: Module) -> Module:
        """Move a model here and make it ready for inference."""
        for module in model.modules() if self.name == "cpu" else ():
            if type(module) is nn.Linear and _onednn_is_faster():
                module.__class__ = _OneDnnLinear
            elif type(module).__name__ == "GELUTanh":  # SigLIP's, from transformers.
                module.__class__ = TanhGelu
        return model.to(self.name).eval()

    def round_linear_layers(self, layers: nn.Module) -> None:
        """Have placed layers multiply in bfloat16, on a CPU that has instructions for it.

        Unlike autocast, it rounds the weights once, and leaves everything else in float32.
        """
        is_large = sum(each.numel() for each in layers.parameters()) >= SMALL_MODEL
        if self.name == "cpu" and not self.exact and is_large and has_bfloat16():
            self.rounds_to = torch.bfloat16
            for layer in layers.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight.data = layer.weight.data.to(self.rounds_to)
                    layer.__class__ = _RoundedLinear

    def move(self, tensor: Tensor) -> Tensor:
        """Start copying a tensor here."""
        if self.is_cuda and tensor.is_cpu:
            return tensor.pin_memory().to(self.name, non_blocking=True)
        return tensor.to(self.name)

    def precision(self, half: bool) -> AbstractContextManager[Any]:
        """A context that turns autocast on or off. It does nothing on a float32-only device."""
        if self.half is None:
            return nullcontext()
        # No weight cache, since threads share it and their streams are not synchronised.
        kind = self.name.partition(":")[0]
        return torch.autocast(kind, self.half, enabled=half, cache_enabled=False)

    def finer_half(self) -> AbstractContextManager[Any]:
        """A context for use in `run` that autocasts to float16, where bfloat16 is too coarse.

        Image encoders need it.
        """
        if self.half is None or not torch.is_autocast_enabled(kind := self.name.partition(":")[0]):
            return nullcontext()
        return torch.autocast(kind, torch.float16, cache_enabled=False)

    def run(self, forward: Forward, **inputs: Tensor) -> Outputs:
        """Call `forward` on tensors moved here, and return its outputs as finite arrays."""
        inputs = {name: self.move(tensor) for name, tensor in inputs.items()}
        takes_all = min(self._lanes, torch.get_num_threads()) > 1  # A lane has one core.
        lock = self._all_cores if takes_all else nullcontext()
        # Some models overflow in half precision; such a batch is run again in full.
        for half in (True, False) if self.half else (False,):
            with lock, suppress(FloatingPointError), torch.inference_mode(), self.precision(half):
                outputs = [require_finite(output.float()) for output in forward(**inputs)]
                # A copy, since a view would keep all the hidden states alive.
                return [output.to("cpu", copy=True).numpy() for output in outputs]
        raise ModelError("the model gave values that are not finite. Check its weights.")

    def run_rows(self, forward: Forward, **inputs: Tensor) -> Outputs:
        """Like `run`, but splits the batch over the lanes. Each tensor has a row per meme."""
        if not 1 < self._lanes <= len(next(iter(inputs.values()))):
            return self.run(forward, **inputs)
        parts = zip(*(x.tensor_split(self._lanes) for x in inputs.values()), strict=True)
        outputs = self.run_each(forward, [dict(zip(inputs, part, strict=True)) for part in parts])
        return [np.concatenate(rows) for rows in zip(*outputs, strict=True)]

    def run_each(self, forward: Forward, batches: Sequence[Mapping[str, Tensor]]) -> list[Outputs]:
        """Call `run` on each of several batches.

        Each core takes one batch through the whole model, so cores need not synchronise at every
        operation.
        """
        if not 1 < self._lanes <= len(batches):
            return [self.run(forward, **batch) for batch in batches]
        with self._all_cores:
            # Some models, such as BigBird, rebuild parts in a first pass.
            if not self._is_warmed_up:
                self.run(forward, **{name: x[:1] for name, x in batches[0].items()})
                self._is_warmed_up = True
            pool = self._pool
        return list(pool.map(lambda batch: self.run(forward, **batch), batches))

    @cached_property
    def stream_pool(self) -> ThreadPoolExecutor:
        """A thread for each stream, so that one batch is prepared while another is computed."""
        card = torch.empty(0, device=self.name).device  # A new thread has no current device.

        def start() -> None:
            if self.is_cuda:
                torch.cuda.set_device(card)
                torch.cuda.synchronize(card)  # The weights were copied on another stream.
                torch.cuda.set_stream(torch.cuda.Stream(card))

        return ThreadPoolExecutor(self.streams, initializer=start)

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        """A thread for each lane, in which torch uses one core."""
        pool, started = ThreadPoolExecutor(self._lanes), threading.Barrier(self._lanes)

        def start(_: int) -> None:
            torch.get_num_threads()  # A thread's first call adopts the process's thread count.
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
        """Free the memory of models and batches that are no longer referenced."""
        gc.collect()
        if self.is_cuda:
            torch.cuda.empty_cache()
        elif self.name == "mps":
            torch.mps.empty_cache()

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.name) if self.is_cuda else self.name
        compute = self.half or self.rounds_to or torch.float32
        return {"device": name, "compute": str(compute).removeprefix("torch.")}


def require_finite(values: Tensor) -> Tensor:
    """Raise FloatingPointError on NaN or inf, which makes `Device.run` retry in float32.

    Call it before a threshold or an argmax can hide an overflow.
    """
    # The extremes are NaN if any value is, and are quicker to find than a mask.
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise FloatingPointError
    return values


def watch_outputs(*parts: nn.Module) -> None:
    """Apply `require_finite` to the output of every linear and convolution layer in `parts`."""
    for layer in (each for part in parts for each in part.modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_hook(lambda _layer, _inputs, output: require_finite(output))


class _OneDnnLinear(nn.Linear):
    """A float32 linear layer that multiplies through oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        # oneDNN's tensors cannot be empty, as for a picture with no boxes, nor be autocast.
        if not input.numel() or torch.is_autocast_enabled("cpu") or input.dtype != torch.float32:
            return super().forward(input)
        return super().forward(input.contiguous().to_mkldnn()).to_dense()


class _RoundedLinear(nn.Linear):
    """Only the product is rounded. Rounding SigLIP's large biases too adds to the error."""

    def forward(self, input: Tensor) -> Tensor:
        product = nn.functional.linear(input.to(self.weight.dtype), self.weight)
        return product.float().add_(self.bias)


class TanhGelu(nn.Module):
    """GELU's tanh form, by 1 + tanh(z) = 2 sigmoid(2z). On a CPU, tanh takes twice as long."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype != torch.float32 or not input.is_cpu:  # Each step below would round.
            return nn.functional.gelu(input, approximate="tanh")
        slope: float = 2 * (2 / torch.pi) ** 0.5
        gate = torch.addcmul(torch.tensor(slope), input, input, value=0.044715 * slope)
        return gate.mul_(input).sigmoid_().mul_(input)


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively, and oneDNN has not been capped below that."""
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@cache
def _onednn_is_faster() -> bool:
    # torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. On Intel's it wins.
    listing = Path("/proc/cpuinfo")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AuthenticAMD" in (listing.read_text() if listing.exists() else platform.processor())
    )
