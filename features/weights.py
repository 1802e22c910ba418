"""Finding pretrained weights and loading them strictly."""

import argparse
import pickle
import textwrap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from memefuse.features.base import Extractor, ModelError
from memefuse.features.errors import is_out_of_memory
from memefuse.features.unpickle import unpickle


@contextmanager
def loading(extractor: Extractor) -> Iterator[None]:
    """Turn whatever the hub or a model's library raises into one message that names the model."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ModelError) or is_out_of_memory(error):
            raise
        raise unavailable(extractor, _first_cause(error)) from error


def _first_cause(error: BaseException) -> str:
    # Each library wraps the error below it in general advice; the innermost says what happened.
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    line = str(error).split("\nFor more information")[0]
    return textwrap.shorten(line, 200, placeholder=" ...").rstrip(".") or type(error).__name__


def unavailable(extractor: Extractor, cause: str) -> ModelError:
    return ModelError(f"cannot load the model {extractor.model} ({cause}). {extractor.remedy}")


def find_commit(extractor: Extractor) -> tuple[str, str]:
    """The repository and the commit that a model's name and revision now stand for."""
    from huggingface_hub import hf_hub_download

    with loading(extractor):
        repository = extractor.repository()
        config = hf_hub_download(repository, "config.json", revision=extractor.revision)
    return repository, Path(config).parent.name


def from_pretrained(kind: Any, extractor: Extractor, **options: Any) -> Any:
    """`kind.from_pretrained`, without its reports: `load_model` checks what they would say."""
    from transformers.utils import logging

    if hasattr(kind, "from_config") or hasattr(kind, "_from_config"):  # It is a model.
        # Kernels are code from the hub. A config can ask for one as its attention.
        options = {"use_kernels": False, "attn_implementation": None, **options}
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    # Only the bar for reading weights from disk: a download's bar comes from the hub client.
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        with loading(extractor):
            return kind.from_pretrained(
                extractor.model, revision=extractor.revision, trust_remote_code=False, **options
            )
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def load_model(
    kind: Any, extractor: Extractor, unused: tuple[str, ...] = (), dtype: Any = None
) -> Any:
    """A transformers model, in float32 by default. Only weights under `unused` may be absent."""
    import torch

    dtype = dtype or torch.float32
    model, report = from_pretrained(kind, extractor, dtype=dtype, output_loading_info=True)
    require_all(extractor, [name for name in report["missing_keys"] if not name.startswith(unused)])
    return model


def require_all(extractor: Extractor, missing: Collection[str]) -> None:
    if missing:
        raise unavailable(extractor, f"it lacks {len(missing)} weights, such as {min(missing)}")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A safetensors, torch or pickle file of weights, read without running any code in it."""
    import torch
    from safetensors.torch import load_file

    if path.suffix == ".safetensors":
        return load_file(path)
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            return dict(unpickle(file))
    try:
        # Training scripts save their arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        # torch's own message advises turning the check off.
        raise ValueError(f"{path} is damaged, or holds more than tensors") from None
