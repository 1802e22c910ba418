"""The review page in Chromium: the time to write it, to open it and to answer a key.

make bench NAME=review DATA=path/to/harmeme

Or replay a dataset's own labels through a page, by key presses, and save the CSV:

python benchmarks/review.py DATA --replay review.html --count 100 --out decisions.csv
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from playwright.sync_api import Page, sync_playwright

from memefuse.pipeline import Dataset, Options, Prediction, demo_dataset, read_dataset
from memefuse.pipeline.predicting.review import MOST_REVIEWED, Scored, write_page

CURRENT = ".item[aria-current]"
OPENINGS, PRESSES = 5, 100
DOUBLE_TAP = 0.4  # Seconds. The page ignores the same answer if it comes sooner.
PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@contextmanager
def chromium() -> Iterator[Page]:
    """A tab in a new profile, which holds no decisions."""
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_page(offline=True)


def labels_by_name(dataset: Dataset) -> dict[str, str]:
    """By id and by file name, since a page may have been made from the pictures alone."""
    known = [
        (meme, dataset.classes[meme.label]) for meme in dataset.memes if meme.label is not None
    ]
    by_file = {meme.image.name: label for meme, label in known if meme.image}
    return by_file | {meme.id: label for meme, label in known}


def replay(tab: Page, labels: Mapping[str, str], count: int, out: Path) -> None:
    """Press a key on each of the next `count` undecided memes, and save the CSV as `out`.

    `labels` has a class by id or by file name, and other memes are skipped. Copies take the label
    of their first, with one key, as they would from a person.
    """
    keys = {
        button.evaluate("button => button.firstChild.data").strip().lower(): key
        for button in tab.locator("[id^=class-]").all()
        for key in button.locator("kbd").all_inner_texts()
    }
    last = None
    for _ in range(count):
        if not tab.locator(CURRENT).count():
            break
        name = tab.locator(f"{CURRENT} dd").first.text_content() or ""
        label = labels.get(name) or labels.get(PurePosixPath(name).name)
        key = keys[label].lower() if label else "s"
        time.sleep(DOUBLE_TAP if key == last else 0)
        tab.keyboard.press(last := key)
    with tab.expect_download() as download:
        tab.keyboard.press("Control+s")
    download.value.save_as(out)


def measure(dataset: Dataset, page: Path, options: Options) -> None:
    """The order is random, since no time depends on it."""
    memes, draw = dataset.memes[:MOST_REVIEWED], random.Random(0)
    ranked = [
        Scored(m, Prediction(m.id, draw.gauss(0, 1), None, None, None, None, m.text, "given"))
        for m in memes
    ]
    about = {"name": None, "threshold": None, "tally": {"scored": len(memes), "failed": 0}}
    for name in ("writing", "writing again, with the matcher's features cached"):
        start = time.perf_counter()
        write_page(page, about, ranked, (), None, options)
        print(f"{name}: {time.perf_counter() - start:.1f} s")
    print(f"{len(memes)} memes, {page.stat().st_size / 1e6:.0f} MB")
    measure_browser(page)


def measure_browser(page: Path) -> None:
    with chromium() as tab:

        def seconds(act: Callable[[str], object], *arguments: str) -> float:
            start = time.perf_counter()
            act(*arguments)
            tab.evaluate(PAINTED)
            return time.perf_counter() - start

        times: dict[str, list[float]] = {"opening": []}
        for _ in range(OPENINGS):
            tab.goto("about:blank")
            times["opening"].append(seconds(tab.goto, page.absolute().as_uri()))
        tab.keyboard.press("a")
        times["a label"] = [seconds(tab.keyboard.press, "hn"[n % 2]) for n in range(PRESSES)]
        tab.keyboard.press("/")
        times["a letter of a search"] = [seconds(tab.keyboard.press, key) for key in "the people"]
    for name, own in times.items():
        print(f"{name}: median {1000 * statistics.median(own):.0f} ms, most {1000 * max(own):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="a dataset; without it, the demo")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    parser.add_argument("--replay", type=Path, metavar="PAGE", help="the page to label")
    parser.add_argument("--count", type=int, default=100, help="how many keys to press")
    parser.add_argument("--load", type=Path, nargs="*", help="earlier rounds' files, to go on from")
    parser.add_argument("--out", type=Path, default=Path("decisions.csv"))
    given = parser.parse_args()
    dataset = read_dataset(given.data) if given.data else demo_dataset(given.cache)
    if not given.replay:
        with tempfile.TemporaryDirectory() as scratch:
            return measure(dataset, Path(scratch) / "review.html", Options(cache=given.cache))
    with chromium() as tab:
        tab.goto(given.replay.absolute().as_uri())
        if given.load:
            tab.locator("#load").set_input_files(given.load)
            tab.wait_for_selector("#said:not(:empty)")
        replay(tab, labels_by_name(dataset), given.count, given.out)
        print(tab.inner_text("#counts"))
    return None


if __name__ == "__main__":
    main()
