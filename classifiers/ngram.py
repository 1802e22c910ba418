"""Logistic regression on character n-grams: the baseline that a text model has to beat."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from memefuse.classifiers.base import Head, Task, Validation, pack_json
from memefuse.classifiers.blocks import Floats, Inputs, Integers, only_text
from memefuse.classifiers.linear import fit_logistic, predict_logistic
from memefuse.classifiers.vocabulary import VOCABULARY, common_terms, read_vocabulary


class NgramHead(Head):
    """Logistic regression on the TF-IDF of character n-grams within words.

    It keeps only n-grams that are in at least five groups of memes. It is deterministic, so one
    model serves every seed.

    Attributes:
        longest: The maximum number of characters in an n-gram.
        most_ngrams: The vocabulary's maximum size. The n-grams in the most groups are kept.
        c: The inverse regularisation strength. By default, cross-validation chooses it.
    """

    name = "ngram"
    version = 2
    reads_text = True
    reads_features = False

    longest: int = Field(default=5, ge=1, le=10)
    most_ngrams: int = Field(default=200_000, ge=1)
    c: float | None = Field(default=None, gt=0)

    def fit(
        self,
        inputs: Inputs,
        y: Integers,
        validation: Validation | None = None,
        groups: Integers | None = None,
    ) -> Self:
        classes, texts = self._count_classes(y), only_text(inputs, self.name)
        groups = np.arange(len(y)) if groups is None else groups
        ngrams = common_terms(texts, groups, self._counter().build_analyzer())[: self.most_ngrams]
        counter = self._counter(vocabulary=ngrams)
        task = Task(self._sample(counter.fit_transform(texts), y), None, groups, classes)
        self._facts = {}
        self._arrays = {
            **fit_logistic(task, self.c, self.seed),
            VOCABULARY: pack_json(ngrams),
            "idf": counter.idf_,
        }
        return self

    def predict_seeds(self, inputs: Inputs) -> Floats:
        arrays = self._fitted_arrays()
        counter = self._counter(vocabulary=read_vocabulary(arrays))
        counter.idf_ = arrays["idf"]
        return predict_logistic(arrays, counter.transform(only_text(inputs, self.name)))

    def _counter(self, **options: Any) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(
            analyzer="char_wb", ngram_range=(1, self.longest), sublinear_tf=True, **options
        )
