"""`fit captioner`: training a caption stage's decoder on a corpus of captioned pictures."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from memefuse.cache import digest_json
from memefuse.cache.store import read_spec
from memefuse.classifiers.blocks import chunks
from memefuse.features.captions.captioners import Captioner
from memefuse.features.captions.checkpoint import (
    DESCRIPTION_FILE,
    Description,
    Design,
    Vocabulary,
    split_words,
)
from memefuse.features.captions.views import View
from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.fitting.corpus import Corpus, read_corpus
from memefuse.pipeline.fitting.job import CaptionerSettings, check_settings, claim_folder, finish
from memefuse.pipeline.options import Options, cache_root
from memefuse.pipeline.recipes import Feature, read_recipe
from memefuse.pipeline.runs.run_folder import Run
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import make_plan
from memefuse.pipeline.workers import progress_bar

LONGEST_CAPTION = 50  # Words. Longer captions are truncated in training.
SAMPLE = 1000  # Training pictures whose features set the standardisation.
SEARCH_BATCH, READ_BATCH = 64, 256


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
        stage: The recipe's caption stage to train, such as "caption-sat" (Show, Attend and Tell) or
            "caption-butd" (Bottom-Up Top-Down).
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
    extractors = {name: each.extractor for name, each in recipe.stages.items()}
    trainable = {name: each for name, each in extractors.items() if isinstance(each, Captioner)}
    if stage not in trainable:
        raise InputError(f"--stage {stage} is no trainable captioner. Use {listing(trainable)}.")
    captioner, chosen = trainable[stage], check_settings(CaptionerSettings, settings)
    folder = claim_folder(out, stage, DESCRIPTION_FILE)
    data = read_corpus(corpus, images)
    sources = list(captioner.sources().values())
    plan = make_plan(data.pictures, recipe, sources, cache_root(options.cache), options.precision)
    signatures = {name: each.signature for name, each in plan.stages.items()}
    captioner.check_layout(signatures, {})
    cached = fill_cache(data.pictures, recipe, sources, options, one_view=True)
    spec = read_spec(cached.stages[captioner.feature_stage].store.folder) or {}
    captioner.check_layout(signatures, spec.get("provenance", {}))
    rows: dict[str, list[int]] = {"train": [], "val": [], "test": []}
    for row, picture in enumerate(data.pictures.memes):
        if row not in cached.failures:
            rows[picture.split].append(row)
    for split in ("train", "val"):
        if not rows[split]:
            raise InputError(f"{data.pictures.path}: no picture of the split {split} is usable.")
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the output, because the usual temporary folder may be held in memory.
    with tempfile.TemporaryFile(dir=folder) as file:
        view = _read_views(captioner, cached, [row for own in rows.values() for row in own], file)
        rows["test"] = [] if dev_only else rows["test"]
        metrics = _train(captioner, data, cached, rows, view, chosen, folder, options)
    return finish(folder, stage=stage, **metrics, failed=len(cached.failures))


def score_captions(
    captions: Sequence[str], references: Sequence[Sequence[Sequence[str]]]
) -> dict[str, float]:
    """BLEU and CIDEr by COCO's toolkit, times 100. `references` are tokenised, for each picture."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    # The toolkit's own tokenizer needs Java.
    made = {row: [" ".join(split_words(caption))] for row, caption in enumerate(captions)}
    given = {row: [" ".join(words) for words in each] for row, each in enumerate(references)}
    bleu, _ = Bleu(4).compute_score(given, made, verbose=0)
    cider, _ = Cider().compute_score(given, made)
    return {**{f"bleu{n}": 100 * x for n, x in enumerate(bleu, 1)}, "cider": 100 * float(cider)}


def _read_views(
    captioner: Captioner, cached: Extraction, rows: list[int], file: IO[bytes]
) -> Callable[[int], View]:
    """The decoder's input for a row. They are kept in `file`, since COCO's exceed memory."""
    sources = {part: Feature(*name.split(".")) for part, name in captioner.sources().items()}
    places, end = {}, 0
    with progress_bar("reading features", len(rows), "picture", delay=2, leave=False) as bar:
        for piece in (each.tolist() for each in chunks(np.array(rows), READ_BATCH)):
            columns = {part: cached.read(feature, piece) for part, feature in sources.items()}
            for position, row in enumerate(piece):
                view = captioner.view({part: c[position] for part, c in columns.items()})
                file.write(view.parts.tobytes())
                places[row] = view.summary, slice(end, end := end + len(view.parts))
            bar.update(len(piece))
    file.flush()
    parts = np.memmap(file, view.parts.dtype, "r").reshape(end, -1)
    return lambda row: View(places[row][0], parts[places[row][1]])


def _train(
    captioner: Captioner,
    corpus: Corpus,
    cached: Extraction,
    rows: dict[str, list[int]],
    view: Callable[[int], View],
    settings: CaptionerSettings,
    folder: Path,
    options: Options,
) -> dict[str, Any]:
    """Train the decoder unless the same one is in `folder`, and return its metrics."""
    import torch

    from memefuse.features.captions.decoders import DECODERS, Decoder
    from memefuse.features.device import Device
    from memefuse.pipeline.fitting.caption_training import CaptionLoop
    from memefuse.pipeline.fitting.checkpoints import train_once

    pairs = [(row, words) for row in rows["train"] for words in corpus.captions[row]]
    vocabulary = Vocabulary.count([words for _, words in pairs], settings.min_count, settings.words)
    if not vocabulary.words:
        raise InputError(f"no word occurs {settings.min_count} times. Lower --min-count.")
    content = [
        [[output.keys[row] for output in cached.outputs.values()], corpus.captions[row], split]
        for split in ("train", "val")
        for row in rows[split]
    ]
    sample = [view(row) for row in rows["train"][:: max(1, len(rows["train"]) // SAMPLE)]]
    description = Description(
        design=Design(
            decoder=captioner.decoder,
            summary_width=len(sample[0].summary),
            part_width=sample[0].parts.shape[1],
            width=settings.width,
            hidden=settings.hidden,
        ),
        trained_on=dict(cached.stages[captioner.feature_stage].signature),
        training={
            "corpus": digest_json(content),
            "pictures": len(rows["train"]),
            "captions": len(pairs),
            "stages": {name: stage.store.spec["key"] for name, stage in cached.stages.items()},
            "settings": settings.model_dump(),
        },
        words=vocabulary.words,
    )
    device = Device(options.device)

    def score(split: str, decoder: Decoder) -> dict[str, float]:
        captions = []
        for batch in chunks(np.array(rows[split]), SEARCH_BATCH):
            captions += captioner.describe(decoder, vocabulary, [*map(view, batch)], device)
        return score_captions(captions, [corpus.captions[row] for row in rows[split]])

    def new_loop() -> CaptionLoop:
        torch.manual_seed(settings.seed)
        decoder = DECODERS[captioner.decoder](description.design, len(vocabulary))
        decoder.read_summary.adapt(torch.tensor(np.array([each.summary for each in sample])))
        decoder.read_parts.adapt(torch.tensor(np.vstack([each.parts for each in sample])).float())
        captions = [(row, vocabulary.encode(words[:LONGEST_CAPTION])) for row, words in pairs]
        return CaptionLoop(decoder.to(device.name), settings, captions, view, partial(score, "val"))

    train_once(new_loop, description, folder / DESCRIPTION_FILE, "a captioner", indent=None)
    # The scores are those of the saved file. Only now is the test split captioned.
    saved = device.place(captioner.read_decoder(folder))
    metrics: dict[str, Any] = {"decoder": captioner.decoder, "words": len(vocabulary.words)}
    for name, split in {"dev": "val", "test": "test"}.items():
        if rows[split]:
            metrics[name] = {"pictures": len(rows[split]), **score(split, saved)}
    return metrics
