"""`fit captioner`: training a caption stage's decoder on a corpus of captioned pictures."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from memefuse.cache import digest_json, write_atomically, write_json
from memefuse.cache.store import read_spec
from memefuse.features.captions import Captioner
from memefuse.features.captions.checkpoint import (
    DESCRIPTION_FILE,
    Description,
    Design,
    read_description,
)
from memefuse.features.captions.vocabulary import Vocabulary
from memefuse.features.fitted import WEIGHTS_FILE
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.fitting.caption_scores import score_captions
from memefuse.pipeline.fitting.corpus import Corpus, read_corpus
from memefuse.pipeline.fitting.job import STATE_FILE, check_settings, claim_folder
from memefuse.pipeline.fitting.settings import CaptionerSettings
from memefuse.pipeline.fitting.views import Views
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Recipe, read_recipe
from memefuse.pipeline.runs.run_folder import METRICS_FILE, Run
from memefuse.pipeline.stages.extract import CachedFeatures, fill_cache
from memefuse.pipeline.stages.plan import make_plan

if TYPE_CHECKING:
    from memefuse.features.captions.decoders import Decoder
    from memefuse.features.device import Device

LONGEST_CAPTION = 50  # Words. Longer captions are truncated in training.
SAMPLE = 1000  # Training pictures whose features set the standardisation.
SEARCH_BATCH = 64


@as_input_errors()
def fit_captioner(
    corpus: str | Path,
    stage: str = "caption-sat",
    *,
    out: str | Path | None = None,
    images: str | Path | None = None,
    dev_only: bool = False,
    options: Options | None = None,
    **settings: float,
) -> Run:
    """Train the decoder of a caption stage, on the cached image features that the stage reads.

    The epoch with the best CIDEr on the dev split is kept. If the corpus has no dev split, one is
    held out. After an interruption, the same call resumes the training.

    Args:
        corpus: A folder in the Flickr8k layout, or captions in COCO's or Karpathy's JSON format.
        stage: The recipe's caption stage to train, such as "caption-sat" or "caption-butd".
        out: The folder to save the captioner in. By default, `models/STAGE`.
        images: The folder that holds the pictures, if they are not beside the captions.
        dev_only: Do not score the test split, as when tuning hyperparameters.
        options: The cache, the recipe, the detector and the device.
        **settings: Hyperparameters, named as the flags of `memefuse fit captioner` are. They are
            `epochs`, `width`, `hidden`, `words`, `min_count`, `captions_per_step`, `learning_rate`
            and `seed`.

    Returns:
        The captioner's folder and its metrics, with BLEU-1 to BLEU-4 and CIDEr under `dev`, and
        under `test` if that was scored.

    Raises:
        InputError: If the corpus or a setting is unusable, or `out` holds a different captioner.
    """
    options = options or Options()
    recipe = read_recipe(options.recipe, options.detector)
    captioner, chosen = _find_captioner(recipe, stage), check_settings(CaptionerSettings, settings)
    folder = claim_folder(out, stage, DESCRIPTION_FILE)
    data = read_corpus(corpus, images)
    sources = list(captioner.sources().values())
    plan = make_plan(data.pictures, recipe, sources, cache_root(options.cache), options.precision)
    captioner.check_layout({name: each.signature for name, each in plan.stages.items()})
    cached = fill_cache(data.pictures, recipe, sources, options)
    spec = read_spec(cached.stages[captioner.feature_stage].store.folder) or {}
    captioner.check_legend(spec.get("provenance", {}))
    rows = _usable_rows(data, cached)
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the output, because the usual temporary folder may be held in memory.
    with tempfile.TemporaryFile(dir=folder) as file:
        views = Views(captioner, cached, [row for split in rows.values() for row in split], file)
        job = _Job(captioner, data, views, _describe(captioner, data, cached, rows, views, chosen))
        metrics = {"stage": stage, **job.run(rows, chosen, folder, options, dev_only)}
    metrics["failed"] = len(cached.failures)
    write_json(folder / METRICS_FILE, metrics)
    return Run(folder, metrics)


def _find_captioner(recipe: Recipe, stage: str) -> Captioner:
    trainable = {
        name: each.extractor
        for name, each in recipe.stages.items()
        if isinstance(each.extractor, Captioner)
    }
    if stage not in trainable:
        raise InputError(f"--stage {stage} is no trainable captioner. Use {listing(trainable)}.")
    return trainable[stage]


def _usable_rows(corpus: Corpus, cached: CachedFeatures) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {"train": [], "val": [], "test": []}
    for row, picture in enumerate(corpus.pictures.memes):
        if row not in cached.failures:
            rows[picture.split].append(row)
    for split in ("train", "val"):
        if not rows[split]:
            raise InputError(f"{corpus.pictures.path}: no picture of the split {split} is usable.")
    return rows


def _describe(
    captioner: Captioner,
    corpus: Corpus,
    cached: CachedFeatures,
    rows: dict[str, list[int]],
    views: Views,
    settings: CaptionerSettings,
) -> Description:
    """Everything that determines the weights. Training resumes only if this is unchanged."""
    captions = [words for row in rows["train"] for words in corpus.captions[row]]
    vocabulary = Vocabulary.count(captions, settings.min_count, settings.words)
    if not vocabulary.words:
        raise InputError(f"no word occurs {settings.min_count} times. Lower --min-count.")
    content = [
        [[keys[row] for keys in cached.keys.values()], corpus.captions[row], split]
        for split in ("train", "val")
        for row in rows[split]
    ]
    first = views(rows["train"][0])
    return Description(
        design=Design(
            decoder=captioner.decoder,
            summary_width=len(first.summary),
            part_width=first.parts.shape[1],
            width=settings.width,
            hidden=settings.hidden,
        ),
        trained_on=dict(cached.stages[captioner.feature_stage].signature),
        training={
            "corpus": digest_json(content),
            "pictures": len(rows["train"]),
            "captions": len(captions),
            "stages": {name: stage.store.spec["key"] for name, stage in cached.stages.items()},
            "settings": settings.model_dump(),
        },
        words=vocabulary.words,
    )


@dataclass(frozen=True)
class _Job:
    captioner: Captioner
    corpus: Corpus
    views: Views
    description: Description

    def run(
        self,
        rows: dict[str, list[int]],
        settings: CaptionerSettings,
        folder: Path,
        options: Options,
        dev_only: bool,
    ) -> dict[str, Any]:
        from memefuse.features.device import Device

        device = Device(options.device)
        if not (folder / DESCRIPTION_FILE).exists():
            self._train(rows, settings, folder, device)
        elif read_description(folder) != self.description:
            raise InputError(
                f"{folder} holds a captioner from another corpus, other features or other "
                "settings. Remove it, or choose another --out."
            )
        (folder / STATE_FILE).unlink(missing_ok=True)
        # The scores are those of the saved file. Only now is the test split captioned.
        decoder = device.place(self.captioner.read_decoder(folder))
        metrics: dict[str, Any] = {"decoder": self.captioner.decoder}
        metrics["words"] = len(self.description.words)
        for name, split in {"dev": rows["val"], "test": [] if dev_only else rows["test"]}.items():
            if split:
                metrics[name] = {"pictures": len(split), **self._score(decoder, split, device)}
        return metrics

    def _train(
        self,
        rows: dict[str, list[int]],
        settings: CaptionerSettings,
        folder: Path,
        device: "Device",
    ) -> None:
        import torch
        from safetensors.torch import save

        from memefuse.features.captions.decoders import DECODERS
        from memefuse.pipeline.fitting.caption_training import Examples, Trainer

        vocabulary = Vocabulary(self.description.words)
        torch.manual_seed(settings.seed)
        decoder = DECODERS[self.captioner.decoder](self.description.design, len(vocabulary))
        sample = [self.views(row) for row in rows["train"][:: max(1, len(rows["train"]) // SAMPLE)]]
        decoder.read_summary.adapt(torch.tensor(np.array([view.summary for view in sample])))
        decoder.read_parts.adapt(torch.tensor(np.vstack([view.parts for view in sample])).float())
        pairs = [(row, words) for row in rows["train"] for words in self.corpus.captions[row]]
        tokens = [vocabulary.encode(words[:LONGEST_CAPTION]) for _, words in pairs]
        identity = digest_json(self.description.model_dump())
        trainer = Trainer(decoder.to(device.name), settings, folder / STATE_FILE, identity)
        best = trainer.fit(
            Examples(self.views, [row for row, _ in pairs], tokens),
            score=lambda: self._score(decoder, rows["val"], device),
        )
        with write_atomically(folder / WEIGHTS_FILE) as temporary:
            temporary.write_bytes(save({name: tensor.half() for name, tensor in best.items()}))
        write_json(folder / DESCRIPTION_FILE, self.description.model_dump(), indent=None)

    def _score(self, decoder: "Decoder", rows: Sequence[int], device: "Device") -> dict[str, float]:
        vocabulary, captions = Vocabulary(self.description.words), []
        for start in range(0, len(rows), SEARCH_BATCH):
            views = [self.views(row) for row in rows[start : start + SEARCH_BATCH]]
            captions += self.captioner.describe(decoder, vocabulary, views, device)
        return score_captions(captions, [self.corpus.captions[row] for row in rows])
