"""The two towers of a SigLIP or SigLIP 2 checkpoint, whose embeddings share one space."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from memefuse.features.base import (
    Columns,
    Encoder,
    Extractor,
    ModelError,
    PreparePicture,
    TextReader,
)
from memefuse.features.tokenizer import Tokenizer
from memefuse.features.weights import from_pretrained, load_model

if TYPE_CHECKING:
    from torch import Tensor

    from memefuse.features.device import Device
    from memefuse.features.pixels import Pixels

SMALL_MODEL = 5_000_000  # With fewer weights, a call costs more than a few pictures do.


class SiglipImage(Extractor):
    """Gives `embedding` (width,) and `grid` (patches, width)."""

    reads = ("image",)
    sequences = ("grid",)
    has_int8 = True

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from transformers import AutoImageProcessor, SiglipVisionModel

        from memefuse.features.pixels import Normaliser, resize_as

        model = device.place(_load_tower(SiglipVisionModel, self))
        processor = from_pretrained(AutoImageProcessor, self)
        normalise = Normaliser.of_processor(processor, device)

        def forward(pixels: "Tensor") -> "list[Tensor]":
            with device.finer_half():
                output = model(pixel_values=pixels)
            return [output.pooler_output, *([output.last_hidden_state] if sequences else [])]

        def run(batch: Sequence["Pixels"]) -> Columns:
            embedding, *grid = device.run_rows(forward, pixels=normalise(batch))
            return {"embedding": embedding, **({"grid": list(grid[0])} if grid else {})}

        prepare = PreparePicture(partial(resize_as, processor))
        is_small = model.num_parameters() < SMALL_MODEL
        size = device.batch_for(memes_per_core=32 if is_small else 4)
        return Encoder(prepare, run, batch_size=size, thread_safe=True)


class SiglipText(TextReader):
    """Gives `embedding` (width,)."""

    has_int8 = True

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        from transformers import SiglipTextModel

        model = device.place(_load_tower(SiglipTextModel, self))
        tokenizer = Tokenizer(self, model.config.max_position_embeddings)
        # Only the last position is pooled, so the last MLP need see no other.
        *_, last_mlp = (part for name, part in model.named_modules() if name.endswith(".mlp"))
        last_mlp.register_forward_pre_hook(lambda _, states: states[0][:, -1:])

        def run(texts: Sequence[str]) -> Columns:
            # The tower was trained on lower case padded to full length, with no mask, and
            # pools the last position. Any other input gives poor features and no error.
            tokens = tokenizer(texts, padding="max_length")["input_ids"]
            [embedding] = device.run_rows(lambda **x: [model(**x).pooler_output], input_ids=tokens)
            tokenizer.count_cut(texts)
            return {"embedding": embedding}

        return Encoder(
            prepare=lambda inputs: inputs["text"].lower(),
            run=run,
            notes=tokenizer.notes,
            batch_size=device.batch_for(memes_per_core=16),
            thread_safe=True,
        )


def _load_tower(kind: Any, extractor: Extractor) -> Any:
    from transformers import AutoConfig

    model_type = from_pretrained(AutoConfig, extractor).model_type
    if model_type not in ("siglip", kind.config_class.model_type):
        raise ModelError(
            f"{extractor.model} is a {model_type} model, and not a fixed-resolution SigLIP. "
            'For other models, set the stage\'s `extractor` to "timm" or "text-encoder".'
        )
    return load_model(kind, extractor)
