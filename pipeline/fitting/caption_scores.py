"""BLEU and CIDEr, by the COCO caption toolkit."""

from collections.abc import Sequence

from memefuse.features.captions.vocabulary import split_words


def score_captions(
    captions: Sequence[str], references: Sequence[Sequence[Sequence[str]]]
) -> dict[str, float]:
    """Corpus-level scores, times 100. `references` has each picture's tokenised captions."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    # The toolkit's own tokenizer needs Java.
    made = {row: [" ".join(split_words(caption))] for row, caption in enumerate(captions)}
    given = {row: [" ".join(words) for words in each] for row, each in enumerate(references)}
    bleu, _ = Bleu(4).compute_score(given, made, verbose=0)
    cider, _ = Cider().compute_score(given, made)
    return {**{f"bleu{n}": 100 * x for n, x in enumerate(bleu, 1)}, "cider": 100 * float(cider)}
