"""Which variant an ablation recommends, and what it says of that variant's leads."""

import re
from pathlib import Path

import numpy as np
import pytest

from memefuse.pipeline import import_features, read_dataset
from memefuse.pipeline.report.tables import best_source

from helpers import write_csv

pytestmark = pytest.mark.usefixtures("blank_plots")

SPLITS = np.repeat(["train", "val", "test"], 100)
Y = np.arange(300) % 2


@pytest.fixture
def compare(cli, recipe):
    """Compares imported features, each of which is noise plus so much of the label."""

    def run(*flags, **signals):
        random = np.random.default_rng(0)
        rows = [[n, random.integers(10**9), Y[n], SPLITS[n]] for n in range(300)]
        data = write_csv(Path("memes.csv"), [["id", "text", "label", "split"], *rows])
        for name, signal in signals.items():
            np.save("own.npy", random.normal(size=(300, 2)) + (signal * Y)[:, None])
            import_features(read_dataset(data), "own.npy", name=name)
        flags = [*flags, *(f"--features={name}" for name in signals), "--heads=linear"]
        return cli("ablate", data, "--recipe", recipe, "--out", "out", "--json", *flags).json

    return run


def test_the_summary_leads_with_the_best_variant_and_its_leads(compare):
    record = compare("--folds", 3, weak=0.3, strong=1.5, close=1.6)
    rows, best = record["results"], record["best"]
    runner_up, baseline = best["leads"]
    assert [lead["variant"] for lead in best["leads"]] == [rows[1]["variant"], "weak, linear"]
    assert runner_up["difference"] == pytest.approx(rows[0]["mean"] - rows[1]["mean"])
    assert runner_up["low"] < 0 < baseline["low"] == rows[0]["difference_low"]
    summary = record["summary"]
    assert summary.startswith(f"Use “{rows[0]['variant']}”. It is first of 4 by cross-validation")
    assert f"over the runner-up, “{rows[1]['variant']}”, is within noise" in summary
    assert "over the baseline, “weak, linear”, is real" in summary
    assert "the best of 4 is an optimistic figure" in summary
    markdown, page = (Path("out", name).read_text() for name in ("results.md", "report.html"))
    assert markdown.startswith(summary) and "memefuse train DATA --head linear" in markdown
    assert re.findall('class="recommended"><td.*?>(.*?)<', page) == [best["variant"]]


def test_more_rivals_widen_the_interval_of_a_lead(compare):
    def width(*flags):
        lead = compare("--folds", 3, *flags, weak=0.3, strong=2, next=1)["best"]["leads"][0]
        assert lead["variant"] == "next, linear"
        return lead["high"] - lead["low"]

    few = width("--baseline", "strong, linear")
    assert width() == pytest.approx(few)  # Whichever is the baseline.
    assert width("--features=weak,text", "--features=weak,bert", "--features=bert") > few


def test_a_baseline_that_is_best_has_one_lead_and_a_test_score_is_not_optimistic(compare):
    record = compare(strong=2, weak=0.5)
    [lead] = record["best"]["leads"]
    assert (lead["roles"], lead["verdict"]) == (["runner-up"], "better")
    assert lead["low"] == -record["results"][1]["difference_high"]
    assert "is the baseline and first" in record["summary"]
    assert "optimistic" not in record["summary"]


def test_a_test_split_that_contradicts_the_ranking_is_named_and_does_not_choose(compare):
    record = compare(steady=1.5, fickle=np.where(SPLITS == "test", 0, 4))
    best, summary = record["best"], record["summary"]
    assert (best["variant"], best["beaten_by"]) == ("fickle, linear", ["steady, linear"])
    assert summary.startswith("“fickle, linear” ranks first.") and "choose with --folds" in summary
    assert "It is worse than the runner-up and baseline, “steady, linear”" in summary
    assert "It does not beat the majority class" in summary


def test_nothing_beats_the_majority_class(compare):
    summary = compare("--folds", 3, noise=0, more=0)["summary"]
    assert "No variant beats the majority class" in summary and "Use " not in summary


def test_a_training_set_gains_nothing_from_being_tested_on_easy_datasets():
    # Every model does well on a and badly on c, and a's is the better one wherever two compete.
    means = {"ab": 0.72, "ac": 0.52, "ba": 0.9, "bc": 0.5, "ca": 0.9, "cb": 0.7, "aa": 1}
    cells = [
        {"variant": "v", "trained_on": source, "tested_on": target, "mean": mean}
        for (source, target), mean in means.items()
    ]
    assert best_source({"metric": "auroc"}, cells).startswith("Training on a carries over best")
    assert "too few" in best_source({"metric": "auroc"}, cells[:2])
