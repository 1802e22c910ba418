"""The text side of a dual encoder, such as SigLIP or CLIP."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from memefuse.features.base import Columns, Encoder, TextReader
from memefuse.features.dual_encoder import SIGLIP_TOWERS, load_tower
from memefuse.features.model_kinds import require_kind
from memefuse.features.tokenizer import Tokenizer

if TYPE_CHECKING:
    from memefuse.features.device import Device

# For a tower built on BERT or RoBERTa, whose config counts positions that it cannot use.
MOST_TOKENS = 256


class TextTower(TextReader):
    """Gives `embedding` (width,), in the space that it shares with the model's image tower."""

    has_int8 = True

    def load(self, device: "Device", sequences: Collection[str] = ()) -> Encoder:
        config = require_kind(self, "text-tower")
        model, embed = load_tower(self, config, "text")
        device.place(model)
        positions = config.get_text_config().max_position_embeddings
        # SigLIP was trained on lower case padded to full length, with no mask, and pools the
        # last position. Any other input gives poor features and no error.
        is_siglip = config.model_type in SIGLIP_TOWERS
        tokenizer = Tokenizer(self, positions if is_siglip else min(positions, MOST_TOKENS))
        if is_siglip:  # Only the last position is pooled, so the last MLP can skip the others.
            *_, last_mlp = (part for name, part in model.named_modules() if name.endswith(".mlp"))
            last_mlp.register_forward_pre_hook(lambda _, states: states[0][:, -1:])

        def run(texts: Sequence[str]) -> Columns:
            tokens = tokenizer(texts, padding="max_length" if is_siglip else "longest")
            names = ["input_ids"] if is_siglip else ["input_ids", "attention_mask"]
            inputs = {name: tokens[name] for name in names}
            [embedding] = device.run_rows(lambda **x: [embed(**x).pooler_output], **inputs)
            tokenizer.count_truncated(texts)
            return {"embedding": embedding}

        return Encoder(
            prepare=lambda inputs: inputs["text"].lower() if is_siglip else inputs["text"],
            run=run,
            length=None if is_siglip else lambda inputs: tokenizer.length(inputs["text"]),
            notes=tokenizer.notes,
            batch_size=device.batch_for(memes_per_core=16),
            thread_safe=True,
        )
