"""Whether an explanation's words matter more than others do.

    make bench NAME=words DATA=RUN ARGS="--sentences hatecheck.csv --photos path/to/photos"

Each sentence is printed again without the words, so the picture changes too, which it does not
when they are found.
"""

import argparse
from functools import reduce
from pathlib import Path
from random import Random

import numpy as np

from memefuse.classifiers.words import distinct_words, without_word
from memefuse.pipeline import Prediction, load_model
from memefuse.pipeline.auditing.sentences import print_sentences
from memefuse.pipeline.cli.output import print_table
from memefuse.pipeline.data.sentences import read_sentences

REMOVED = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--sentences", type=Path, required=True, help="as for `memefuse audit`")
    parser.add_argument("--photos", type=Path, help="as for `memefuse audit`")
    parser.add_argument("--sample", type=int, default=60, help="so many hateful sentences")
    arguments = parser.parse_args()
    model, random = load_model(arguments.run), Random(0)
    hateful = [each for each in read_sentences(arguments.sentences) if each.is_hateful]
    long = [each for each in hateful if len(distinct_words(each.text)) > 2 * REMOVED]
    sentences = random.sample(long, min(arguments.sample, len(long)))

    def score(texts: list[str], explain: bool = False) -> list[Prediction]:
        changed = [own._replace(text=text) for own, text in zip(sentences, texts, strict=True)]
        memes = zip(print_sentences(changed, arguments.photos), texts, strict=True)
        return [*model.predict_many(memes, explain=explain)]

    whole = score([each.text for each in sentences], explain=True)
    texts: dict[str, list[str]] = {"the explanation's": [], "others, at random": []}
    for sentence, said in zip(sentences, whole, strict=True):
        assert said.explanation
        given = [each["word"] for each in said.explanation.words or ()][:REMOVED]
        others = random.sample(
            [w for w in distinct_words(sentence.text) if w not in given], len(given)
        )
        for own, words in zip(texts.values(), (given, others), strict=True):
            own.append(reduce(without_word, words, sentence.text))
    before, *after = (
        np.array([p.proba for p in own]) for own in (whole, *map(score, texts.values()))
    )
    falls = before - np.array(after)
    print_table(
        [f"up to {REMOVED} words removed", "mean fall in proba", "share where it falls more"],
        zip(texts, falls.mean(1), (falls > falls[::-1]).mean(1), strict=True),
    )


if __name__ == "__main__":
    main()
