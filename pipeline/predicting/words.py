"""Which of a meme's words raise its score, found by leaving out each in turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from memefuse.classifiers.blocks import Floats
from memefuse.classifiers.words import distinct_words, without_word
from memefuse.pipeline.data import Meme
from memefuse.pipeline.stages.extraction import Extraction
from memefuse.pipeline.stages.job import Compute, Job, Output, Work
from memefuse.pipeline.stages.keys import HashedMemes
from memefuse.pipeline.stages.plan import Plan
from memefuse.pipeline.stages.run import run

MOST_TRIED = 64  # About what the text models read. Each costs a pass through all of them.
MOST_GIVEN = 5
LEAST_SHARE = 0.2  # Of the largest effect.
ROUNDING = 1e-4  # A smaller share of the score is the rounding of another batch.

Words = list[dict[str, Any]]


def weigh_words(
    plan: Plan,
    compute: Compute,
    done: Extraction,
    row: int,
    text: str,
    score: Callable[[Extraction, list[Meme]], Floats],
) -> Words:
    """Each `word`, with the `effect` by which the score falls without it, largest first.

    The text is that of this row of `done`. `score` takes some memes and their features.
    """
    if not (words := distinct_words(text)[:MOST_TRIED]):
        return []
    texts = [" ".join(text.split()), *(without_word(text, word) for word in words)]

    def unless_kept(job: Job) -> Output:
        """A stage that looks at the picture keeps its row, as does one that no word reaches."""
        own = done.outputs[job.stage.name]
        is_fixed = "image" in job.stage.extractor.reads or job.stage.why_not_imported
        if not is_fixed and {*job.keys} != {own.keys[row]}:
            return compute(job)
        return replace(job.output(own.rows, Work()), keys=[own.keys[row]] * len(texts))

    memes = [Meme("", "", None, own, None) for own in texts]
    reworded = run(replace(plan, one_view=True), HashedMemes(memes), unless_kept)
    whole, *others = score(reworded, memes).tolist()
    effects = {word: whole - own for word, own in zip(words, others, strict=True)}
    least = max(LEAST_SHARE * max(effects.values()), ROUNDING * abs(whole))
    strongest = sorted(effects.items(), key=lambda pair: -pair[1])[:MOST_GIVEN]
    return [{"word": word, "effect": effect} for word, effect in strongest if effect > least]
