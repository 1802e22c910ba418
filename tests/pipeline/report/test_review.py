"""Deciding on the review page in a real browser, and training on what it saves."""

import csv
import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from memefuse.pipeline import Meme, Options, Prediction, load_model, predict, read_dataset
from memefuse.pipeline.data.decisions import HATEFUL
from memefuse.pipeline.ownership import REVIEW, starts_as
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.review import Scored, write_page
from memefuse.pipeline.report.review import EarlierDecisions, render_review

from browser import InChromium, chromium, expect
from helpers import ROOT, read_csv, save_picture, write_csv
from packing import MEMES, content, hub_rows, manifest, pack_parquet, pack_zip

pytestmark = pytest.mark.browser

ODD = [
    '</script><!-- <img src=x onerror="document.title=1">',
    '=1+1, "quoted"\nand a second line',
    "'@ already has an apostrophe",
    "-আজ আকাশ খুব নীল",
    "'tis plain",
]
FULL = "Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }"
OFF = "Object.defineProperty(window, 'localStorage', { get() { throw new Error() } })"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """It fails the test if a page fetches anything, or its script complains."""
    with browser.new_context(offline=True) as context:
        problems, requests = [], []
        context.on("console", lambda message: problems.append(message.text))
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("request", lambda request: requests.append(request))
        context.on("dialog", lambda dialog: dialog.accept())
        yield context.new_page()
        fetched = [each.url for each in requests if not each.is_navigation_request()]
        assert problems + [url for url in fetched if not url.startswith("data:")] == []


def make_memes(count=6, folder="inbox", seed=0):
    paths = [save_picture(Path(folder, f"{n}.png").absolute(), seed + n) for n in range(count)]
    return [Meme(path.name, "new", path, f"words {path.stem}", None) for path in paths]


def show(tab, memes, name="page.html", by_ocr=(), earlier=None):
    """They stand in the given order, with the scores 3, 2, 1 and so on."""
    ranked = []
    for row, meme in enumerate(memes):
        source = "ocr" if row in by_ocr else None if meme.text is None else "given"
        said = Prediction(meme.id, 3.0 - row, None, None, None, None, meme.text, source)
        ranked.append(Scored(meme, said))
    about = {"name": None, "threshold": None, "tally": {"scored": len(memes), "failed": 0}}
    earlier = EarlierDecisions((), HATEFUL) if earlier is None else earlier
    write_page(path := Path(name).absolute(), about, ranked, (), earlier, Options())
    tab.goto(path.as_uri())


def press(tab, keys):
    InChromium(tab).press(keys)


def current(tab):
    return tab.locator("[aria-current] dd").first.text_content()


def visible(tab):
    return tab.locator(".item:not([hidden]) dt:text-is('id') + dd").all_text_contents()


def decided(tab):
    return [text.split(" · ")[0] for text in tab.locator(".decision").all_text_contents()]


def save(tab, name="Downloads/decisions.csv"):
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Save CSV").click()
    assert download.value.suggested_filename.startswith("decisions-")
    download.value.save_as(name)
    return Path(name)


def labels(path):
    return {meme.id: meme.label for meme in read_dataset(path).memes}


def warns_on_leaving(tab):
    return not tab.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def test_keys_label_skip_undo_and_move(tab):
    show(tab, make_memes())
    assert starts_as(Path("page.html"), REVIEW)
    assert "not a probability" in tab.inner_text(".summary")
    assert not warns_on_leaving(tab)
    press(tab, "h n s h u")
    assert (current(tab), decided(tab)[:4]) == (
        "3.png",
        ["Hateful", "Not hateful", "Skipped", "Undecided"],
    )
    press(tab, "j 1 k k ArrowLeft ArrowLeft ArrowLeft 0")  # A correction, and on to what is open.
    assert current(tab) == "3.png"
    expect(tab.get_by_role("group", name="Meme 4 of 6: Undecided")).to_be_focused()
    assert tab.inner_text("#counts") == "4 of 6 decided: 1 hateful, 2 not hateful, 1 skipped"
    assert tab.inner_text("#unsaved") == "3 decisions not saved to a file yet"
    assert warns_on_leaving(tab)
    assert labels(save(tab)) == {"0.png": 0, "1.png": 0, "4.png": 1}
    assert tab.inner_text("#unsaved") == "Download started. Check that the file arrived"
    assert not warns_on_leaving(tab)
    for _ in range(3):  # Held down.
        tab.keyboard.down("h")
    assert decided(tab)[3:] == ["Hateful", "Hateful", "Undecided"]


def test_a_picture_is_blurred_until_asked_for(tab):
    show(tab, make_memes(2))
    first, second = tab.locator("img").all()
    expect(first).to_have_js_property("naturalWidth", 40)
    expect(first).to_have_css("filter", "blur(18px)")
    press(tab, "Space j")
    expect(first).to_have_css("filter", "none")
    expect(second).to_have_css("filter", "blur(18px)")
    press(tab, "a")
    expect(second).to_have_css("filter", "none")
    press(tab, "a")
    expect(first).to_have_css("filter", "blur(18px)")


def test_filters_by_text_score_and_label(tab):
    show(tab, make_memes())
    press(tab, "h n / S Space 4")  # Typing decides nothing.
    assert (visible(tab), decided(tab).count("Undecided")) == (["4.png"], 4)
    press(tab, "Enter h")
    tab.get_by_label("Search").fill("")
    tab.get_by_label("Label", exact=True).select_option("Hateful")
    assert visible(tab) == ["0.png", "4.png"]
    tab.get_by_label("Label", exact=True).select_option("Undecided")
    tab.get_by_label("Minimum score").fill("0")
    assert visible(tab) == ["2.png", "3.png"]
    tab.get_by_label("Maximum score").fill("0.5")
    press(tab, "Escape n h")  # The second finds no meme to label.
    assert (visible(tab), decided(tab).count("Hateful")) == ([], 2)
    press(tab, "u")
    assert visible(tab) == ["3.png"]


def test_decisions_follow_the_memes_and_not_their_names(tab):
    memes = [replace(meme, text=None) for meme in make_memes()]
    show(tab, memes)
    press(tab, "h n s")
    tab.reload()
    assert (current(tab), decided(tab)[:3]) == ("3.png", ["Hateful", "Not hateful", "Skipped"])
    read = [replace(meme, id=f"new-{meme.id}", text=f"read {meme.id}") for meme in memes]
    show(tab, [read[1], read[0], read[5]], "again.html", by_ocr=range(3))
    assert (current(tab), decided(tab)) == ("new-5.png", ["Not hateful", "Hateful", "Undecided"])
    show(tab, [replace(meme, text=None) for meme in make_memes(2, "other", seed=50)])
    assert set(decided(tab)) == {"Undecided"}
    assert labels(save(tab)) == {"0.png": 1, "1.png": 0}


def test_a_decision_follows_a_picture_to_another_source_of_text_but_not_to_another_caption(tab):
    first, second, third = make_memes(3)
    show(tab, [first, second, third], by_ocr=[0, 2])
    press(tab, "h h h")
    captions = [replace(third, id=text, text=text) for text in ("one caption", "or some other")]
    show(tab, [replace(first, text="a transcript"), replace(second, text="Words, 1!"), *captions])
    assert decided(tab) == ["Hateful", "Hateful", "Undecided", "Undecided"]
    assert "another source of text" in tab.locator(".votes").first.text_content()
    press(tab, "k n k k n")
    assert labels(save(tab)) == {"0.png": 0, "1.png": 0, "2.png": 1}
    show(tab, [replace(second, text="a different caption")])
    assert decided(tab) == ["Undecided"]


def test_two_tabs_share_their_decisions(tab):
    show(tab, make_memes(3))
    (other := tab.context.new_page()).goto(tab.url)
    press(tab, "h")
    press(other, "j n")
    for each in (tab, other):
        expect(each.locator("#counts")).to_have_text("2 of 3 decided: 1 hateful, 1 not hateful")
    save(other)
    expect(tab.locator("#unsaved")).to_contain_text("Download started")


def test_every_load_reads_and_writes_the_browsers_storage(tab):
    # The script alone, since the sooner it runs, the more often it is ahead of Chromium.
    script = (ROOT / "pipeline/report/parts/decision_storage.js").read_text(encoding="utf-8")
    count = "var loads = withStorage((storage) => (storage.loads = Number(storage.loads ?? 0) + 1))"
    page = Path("page.html").absolute()
    page.write_text(f"<script>{script}{count}</script>", encoding="utf-8")
    for loads in range(1, 151):
        tab.goto(page.as_uri())
        assert tab.evaluate("loads") == loads


@pytest.mark.parametrize("trouble", [FULL, OFF], ids=["full", "off"])
def test_without_storage_it_says_so_and_a_file_brings_decisions_back(trouble, tab):
    tab.add_init_script(trouble)
    show(tab, [replace(m, text=text) for m, text in zip(make_memes(5), ODD, strict=True)])
    expect(tab.get_by_role("alert")).to_contain_text("may not survive a reload")
    press(tab, "h n h")
    saved = save(tab)
    tab.reload()
    assert set(decided(tab)) == {"Undecided"}
    tab.get_by_label("Load decisions").set_input_files(saved)
    expect(tab.locator("#said")).to_have_text("Loaded 3 decisions.")
    assert (current(tab), decided(tab)[:3]) == ("3.png", ["Hateful", "Not hateful", "Hateful"])


def test_a_saved_file_is_known_again_as_input_and_after_a_spreadsheet(tab):
    show(tab, make_memes(4), by_ocr=range(4))
    press(tab, "h h h h")
    show(tab, read_dataset(saved := save(tab)).memes, "again.html")
    assert set(decided(tab)) == {"Hateful"}
    text = saved.read_text(encoding="utf-8")
    for label in ("0", "Not_Hateful", "perhaps"):
        text = text.replace('"hateful"', label, 1)
    saved.write_text(text, encoding="utf-8")
    tab.get_by_label("Load decisions").set_input_files(saved)
    expect(tab.locator("#said")).to_contain_text("unknown label or time, and left out: 1")
    assert decided(tab) == ["Not hateful", "Not hateful", "Hateful", "Hateful"]


@pytest.mark.parametrize("width", [360, 1200])
def test_wide_pictures_that_have_not_loaded_do_not_widen_the_page(width, tab):
    tab.set_viewport_size({"width": width, "height": 640})
    memes = make_memes(15)
    for seed, meme in enumerate(memes):
        save_picture(meme.image, seed, size=(700, 560))
    show(tab, [*memes, *(replace(memes[-1], id=name) for name in ("copy", "another"))])
    assert tab.evaluate("document.documentElement.scrollWidth") == width


def test_copies_stand_together_and_one_key_labels_them(tab):
    first, second, third = make_memes(3)
    twin = replace(first, id="twin", image=shutil.copy(first.image, Path("t.png").absolute()))
    show(tab, [first, second, replace(twin, text="WORDS 0!"), third])
    assert visible(tab) == ["0.png", "twin", "1.png", "2.png"]
    tab.get_by_label("Search").fill("twin")
    assert visible(tab) == ["0.png", "twin"]
    press(tab, "Enter h")
    assert labels(save(tab)) == {"0.png": 1, "twin": 1}
    tab.get_by_label("This one alone").last.select_option("Not hateful")
    assert labels(save(tab)) == {"0.png": 1, "twin": 0}
    tab.get_by_label("This one alone").last.focus()
    press(tab, "u")
    assert labels(save(tab)) == {"0.png": 1, "twin": 1}
    places = ["Memes 1 to 2 of 4", "Meme 3 of 4", "Meme 4 of 4"]
    assert tab.locator(".place span:first-child").all_text_contents() == places


def test_users_text_stays_text_and_comes_back_unchanged(tab, caplog):
    memes = [replace(m, id=t, text=t) for m, t in zip(make_memes(5), ODD, strict=True)]
    more = make_memes(2, "more", seed=9)
    memes += [replace(more[0], text=""), replace(more[1], text=None)]
    show(tab, memes)
    assert (tab.title(), tab.locator("blockquote").all_text_contents()) == ("Memes to review", ODD)
    press(tab, "h n " * 3 + "h")
    with save(tab).open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith((*"=+-@",))]
    found = read_dataset("Downloads/decisions.csv").memes
    given = [(m.id, m.text or None, m.image) for m in memes]  # An empty cell is no transcript.
    assert [(m.id, m.text, m.image) for m in found] == given
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_label_that_is_taken_back_overrules_the_older_file(tab):
    show(tab, make_memes(3))
    press(tab, "h n h")
    save(tab, "Downloads/b.csv")
    press(tab, "k x k k n")
    assert tab.inner_text("#unsaved") == "2 decisions not saved to a file yet"
    save(tab, "Downloads/a.csv")
    assert labels("Downloads") == {"0.png": 0, "1.png": 0}


@pytest.mark.parametrize("kind", ["zip", "parquet", "both"])
def test_pictures_inside_an_archive_or_a_table_are_found_again(kind, tab):
    names = [f"{n}.png" for n in range(len(MEMES))]
    files = {"memes.csv": manifest(names), **{n: m[0] for n, m in zip(names, MEMES, strict=True)}}
    table = pack_parquet("data/t.parquet", hub_rows())
    files = files if kind == "zip" else {"t.parquet": table.read_bytes()}
    show(tab, read_dataset(table if kind == "parquet" else pack_zip("data/a.zip", files)).memes)
    press(tab, "n h n h")
    assert content(save(tab)) == MEMES


def test_a_picture_outside_the_dataset_is_labelled_unseen_and_stays_off_later_pages(tab):
    save_picture(Path("memes/in.png"), 1)
    save_picture(outside := Path("private/out.png").absolute(), 2)
    manifest = write_csv(Path("memes/memes.csv"), [["image"], ["in.png"], [outside]])

    def shown(data, **flags):
        memes = read_dataset(data, **flags).memes
        read = [replace(meme, text=f"read from {meme.image.stem}") for meme in memes]
        show(tab, read, by_ocr=[0, 1])
        html = Path("page.html").read_text()
        return html.count("data:image/jpeg"), "read from out" in html, "left out, since" in html

    assert shown(manifest) == (1, False, True)
    press(tab, "h n")
    assert [*labels(saved := save(tab)).values()] == [1, 0]
    assert shown(saved) == (1, False, True)
    assert shown(saved, images="private") == (2, True, False)


def test_more_classes_get_a_key_each_and_their_own_decisions(tab):
    show(tab, memes := make_memes(3))
    press(tab, "h")
    classes = ["<b>cat</b>", "dog", "owl"]
    run = {"name": "r", "threshold": None, "classes": classes}
    said = {"proba": 0.5, "label_name": "dog", "text_source": "given", "explanation": None}
    tally = {"scored": 3, "failed": 0, "labels": {"dog": 3}}
    html = render_review({**run, "tally": tally}, [{**vars(m), **said} for m in memes], [])
    Path("page.html").write_text(html)
    tab.reload()
    assert set(decided(tab)) == {"Undecided"}
    press(tab, "3 1")
    tab.get_by_role("button", name="Dog").click()
    dataset = read_dataset(save(tab), multiclass=True)
    assert [dataset.classes[meme.label] for meme in dataset.memes] == ["owl", *classes[:2]]


@pytest.mark.parametrize(
    ("labels_of", "flags", "question", "keys"),
    [
        (
            {"mood": ["calm", "sad", "glad"]},
            ["--label-column", "mood"],
            "one of calm, glad, sad",
            "123",
        ),
        ({"joy": ["0", "1"], "fear": ["1", "0"]}, ["--label-columns", "joy,fear"], "joy", "yn"),
    ],
)
def test_a_model_from_decisions_asks_their_question_again(
    labels_of, flags, question, keys, tab, cli, data, recipe
):
    rows = [
        [meme.text, *(own[row % len(own)] for own in labels_of.values())]
        for row, meme in enumerate(read_dataset(data).memes)
    ]
    table = write_csv(Path("texts.csv"), [["text", *labels_of], *rows])
    common = ["--recipe", recipe, "--head", "linear", "--features", "text", "--out", "run"]
    assert cli("train", table, *flags, *common).code == 0
    assert cli("predict", "run", table, "--report", "page.html").code == 0
    tab.goto(Path("page.html").absolute().as_uri())
    for key in keys * 12:
        tab.keyboard.press(key)
    counts, saved = tab.inner_text("#counts"), save(tab)
    assert {row["question"] for row in read_csv(saved)} == {question}
    assert cli("train", saved, *common).code == 0
    assert load_model("run").question.name == question
    assert cli("predict", "run", table, "--report", "page.html", "--decisions", saved).code == 0
    tab.reload()
    assert (tab.inner_text("#counts"), tab.inner_text("#unsaved")) == (counts, "Nothing to save")


def test_on_a_narrow_screen_the_marked_meme_is_the_one_in_view(tab):
    tab.set_viewport_size({"width": 320, "height": 640})
    show(tab, make_memes(50))
    press(tab, "j " * 45)
    assert current(tab) == "45.png"
    expect(tab.locator("[aria-current] img")).to_be_in_viewport(ratio=1)
    expect(tab.locator("[aria-current] img")).to_have_js_property("naturalWidth", 40)
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    for name in ("Hateful", "Not hateful", "Skip", "Undo", "Show picture", "Save CSV"):
        expect(tab.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1)
    tab.wait_for_function("() => !settling")
    tab.evaluate("scrollBy(0, -7000)")
    expect(tab.locator("[aria-current] dd")).not_to_have_text("45.png")
    expect(tab.locator("[aria-current]")).to_be_in_viewport()


def test_a_button_labels_no_meme_that_is_out_of_view(tab):
    tab.set_viewport_size({"width": 320, "height": 480})
    show(tab, make_memes(3))
    tab.click("#class-0")
    assert set(decided(tab)) == {"Undecided"}
    expect(tab.locator("[aria-current] img")).to_be_in_viewport()
    press(tab, "h")
    assert decided(tab)[0] == "Hateful"


def test_a_double_tap_labels_one_meme(tab):
    show(tab, make_memes(4))
    tab.dblclick("#class-0")
    tab.evaluate("""() => {
        const tap = () => new KeyboardEvent("keydown", { key: "n", bubbles: true });
        for (const event of [tap(), tap()]) document.body.dispatchEvent(event);
    }""")
    assert decided(tab) == ["Hateful", "Not hateful", "Undecided", "Undecided"]


def test_the_cursor_stops_at_no_decided_meme(tab):
    show(tab, make_memes(4))
    press(tab, "h j h h")
    assert current(tab) == "1.png"
    press(tab, "/ 3")
    tab.get_by_label("Search").fill("")
    assert current(tab) == "1.png"
    press(tab, "Enter h n n x")
    assert (set(decided(tab)), tab.locator("[aria-current]").count()) == ({"Hateful"}, 0)
    tab.reload()
    press(tab, "n")
    assert set(decided(tab)) == {"Hateful"}
    press(tab, "j n")
    assert decided(tab)[:2] == ["Not hateful", "Hateful"]


def test_scrolling_and_searching_do_not_put_the_cursor_on_a_decided_meme(tab):
    show(tab, make_memes(12))
    press(tab, "h n " * 4)
    tab.wait_for_function("() => !settling")
    press(tab, "/")
    expect(tab.locator(".item").first).to_be_in_viewport()
    press(tab, "x Backspace Enter")
    assert current(tab) == "8.png"
    tab.wait_for_function("() => !settling")
    tab.evaluate("items[2].node.scrollIntoView()")
    expect(tab.locator("[aria-current]")).to_have_count(0)
    press(tab, "n")
    assert decided(tab)[:8] == ["Hateful", "Not hateful"] * 4
    tab.locator(".place").nth(2).click()
    press(tab, "n")
    assert decided(tab)[2] == "Not hateful"


def test_skip_and_a_key_on_partly_decided_copies_take_no_label_back(tab):
    first, second = make_memes(2)
    show(tab, [first, second])
    press(tab, "h k s")
    show(tab, [first, replace(first, id="twin", text="WORDS 0!"), second])
    assert decided(tab)[0] == "Hateful, Undecided"
    press(tab, "n")
    assert labels(save(tab)) == {"0.png": 1, "twin": 0}


def test_a_label_that_is_cleared_under_another_source_of_text_is_not_trained_on(tab):
    show(tab, memes := make_memes(2), by_ocr=[0])
    press(tab, "h n")
    show(tab, memes)
    press(tab, "j x")
    assert labels(save(tab)) == {"1.png": 0}


def test_labels_that_were_saved_with_no_name_do_not_become_a_second_vote(tab):
    show(tab, make_memes(3))
    press(tab, "h n")
    save(tab, "Downloads/first.csv")
    InChromium(tab).sign("Ana")
    show(tab, make_memes(3), earlier=EarlierDecisions([Path("Downloads/first.csv")], HATEFUL))
    press(tab, "k k n")
    save(tab, "Downloads/second.csv")
    assert decided(tab)[:2] == ["Not hateful"] * 2
    assert [(meme.label, meme.votes) for meme in read_dataset("Downloads").memes] == [(0, ())] * 2


def test_search_takes_separate_words_and_a_long_text_opens(tab):
    first, second = make_memes(2)
    show(tab, [first, replace(second, text="a red " + "long " * 200 + "balloon")])
    tab.get_by_label("Search").fill(" Balloon  red")
    assert visible(tab) == ["1.png"] and "balloon" not in tab.inner_text("main")
    tab.get_by_text("The whole text").click()
    assert "balloon" in tab.inner_text("main") and tab.inner_text("main").count("a red") == 1


def test_undo_gives_a_label_its_own_time_back_unless_a_file_has_the_change(tab):
    def saved_row():
        (row,) = read_csv(save(tab))
        return row["label"], row["decided_at"]

    show(tab, make_memes(2))
    press(tab, "h")
    first = saved_row()
    press(tab, "k n u")
    assert saved_row() == first
    press(tab, "n")
    changed = saved_row()
    press(tab, "u")
    assert (undone := saved_row())[0] == "hateful" and undone[1] > changed[1]
    press(tab, "u")
    assert saved_row()[0] == ""


def test_a_cancelled_download_is_made_good_from_any_page(tab):
    show(tab, make_memes(2))
    press(tab, "h n")
    with tab.expect_download() as download:
        press(tab, "Control+s")
    download.value.cancel()
    assert "saved" not in tab.inner_text("#status")
    show(tab, make_memes(1, "other", seed=50), "other.html")
    assert labels(save(tab)) == {"0.png": 1, "1.png": 0}


def test_a_name_that_is_given_late_signs_the_labels_and_undo_still_works(tab):
    show(tab, make_memes(3))
    press(tab, "h n k h")
    InChromium(tab).sign("Ana")
    press(tab, "u")
    rows = read_csv(save(tab))
    assert [(row["moderator"], row["label"]) for row in rows] == [
        ("Ana", "hateful"),
        ("Ana", "not hateful"),
    ]
    InChromium(tab).sign("Ben")  # At the same computer.
    press(tab, "k k n")
    assert decided(tab)[0] == "Tied"


def test_full_storage_can_be_cleared_of_all_but_unsaved_labels(tab):
    show(tab, make_memes(3))
    press(tab, "h n")
    save(tab)
    press(tab, "h")
    tab.click("#help summary")
    tab.click("#release")
    assert "Cleared 2 decisions" in tab.inner_text("#said")
    press(tab, "u")
    tab.reload()
    assert decided(tab) == ["Hateful", "Not hateful", "Hateful"]
    tab.click("#help summary")
    tab.click("#release")
    tab.reload()
    assert decided(tab) == ["Undecided", "Undecided", "Hateful"]


@pytest.mark.parametrize("version", ["decisions-1", "decisions-2"])
def test_what_a_release_kept_in_the_browser_comes_back(version, tab):
    stored = ROOT / "tests/stored" / version
    pictures = sorted((stored / "memes").iterdir())
    show(tab, [Meme(path.name, "new", path, None, None) for path in pictures])
    entries = json.loads((stored / "storage.json").read_text())
    tab.evaluate("entries => Object.assign(localStorage, entries) && 0", entries)
    for _ in range(2):
        tab.reload()
        assert decided(tab) == ["Hateful", "Undecided", "Skipped", "Not hateful"]
        assert tab.inner_text("#unsaved") == "2 decisions not saved to a file yet"
    shutil.copy(stored / "decisions.csv", save(tab, "Downloads/new.csv").parent)
    found = read_dataset("Downloads", images=stored / "memes").memes
    assert {meme.id: meme.label for meme in found} == {"0.png": 1, "3.png": 0}


def test_from_the_page_through_train_to_a_second_round(tab, cli, data, recipe, monkeypatch):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/review.py"))
    dataset = read_dataset(data)
    known = benchmark["labels_by_name"](dataset)
    assert cli("features", data, "--recipe", recipe).code == 0
    show(tab, dataset.memes)
    benchmark["replay"](tab, known, 40, saved := Path("Downloads/decisions.csv"))
    assert labels(saved) == {meme.id: meme.label for meme in dataset.memes[:40]}
    stages = cli("features", saved, "--recipe", recipe, "--json").json["stages"]
    assert {each["computed"] for each in stages.values()} == {0}
    result = cli("train", saved, "--recipe", recipe, "--head", "linear", "--out", "run")
    assert (result.code, "outside" in result.err) == (0, False)

    monkeypatch.setattr(Model, "drift_warning", lambda _: "These memes are <unlike> others.")
    predict(load_model("run"), dataset, out="scores.csv", report="second.html")
    tab.goto(Path("second.html").absolute().as_uri())
    assert "validation memes of “decisions”" in tab.inner_text(".summary")
    assert "are <unlike> others" in tab.inner_text("#drift")
    assert tab.inner_text("#counts").startswith("40 of 72 decided")
    assert current(tab) in {meme.id for meme in dataset.memes[40:]}
    tab.get_by_label("Label", exact=True).select_option("Predicted hateful")
    assert f" {len(visible(tab))} hateful" in tab.inner_text(".summary")


def show_said(tab, memes, fields, earlier=None):
    """A run's page, on which each meme is harmless and has no words, unless its fields differ."""
    plain = Prediction("", 0.1, 0, "not hateful", None, None, "", "ocr")
    pairs = zip(memes, fields, strict=True)
    ranked = [Scored(meme, replace(plain, id=meme.id, **own)) for meme, own in pairs]
    tally = {"scored": len(memes), "failed": 0, "labels": {"not hateful": 1, "hateful": 0}}
    about = {"name": "run", "threshold": 0.5, "tally": tally}
    write_page(path := Path("page.html").absolute(), about, ranked, (), earlier, Options())
    tab.goto(path.as_uri())


def test_an_unread_meme_is_marked_is_found_and_saves_no_partial_text(tab):
    unread = {"label": None, "label_name": None, "unread": "a <script>", "text": "good morning"}
    show_said(tab, [replace(meme, text=None) for meme in make_memes(2)], [{}, unread])
    said = tab.locator(".card").last.inner_text()
    assert "Unread: a <script>" in said and "hateful" not in said
    tab.select_option("#label", "predicted 1")
    assert visible(tab) == ["0.png"]
    tab.select_option("#label", "unread")
    tab.fill("#lowest", "0.5")
    tab.fill("#search", "morning")
    assert visible(tab) == ["1.png"]
    press(tab, "Enter h")
    assert read_dataset(path := save(tab)).memes[0].text is None
    assert "post" not in path.read_text().splitlines()[0]


def test_one_picture_under_two_posts_is_two_memes_and_keeps_its_captions_decision(tab):
    [meme], posts = make_memes(1), ["=what a <b>fine</b> day", "nobody likes the rain here"]
    show(tab, [replace(meme, text=posts[0])])  # As when a caption took the place of OCR's text.
    press(tab, "n")
    memes = [replace(meme, id=f"post {n}", text=None, post=post) for n, post in enumerate(posts)]
    show_said(tab, memes, [{"text": "printed words", "post": post} for post in posts])
    assert tab.locator(".post blockquote").all_inner_texts() == posts
    assert decided(tab) == ["Not hateful", "Undecided"]
    press(tab, "h")
    saved = read_dataset(save(tab)).memes
    assert [(m.text, m.post, m.label) for m in saved] == [
        (posts[0], None, 0),
        ("printed words", posts[1], 1),
    ]


def test_a_card_shows_the_view_that_scored_and_the_whole_on_request(tab):
    frames = [Image.new("RGB", (40, 30), colour) for colour in ("red", "blue")]
    for frame in frames:
        frame.paste("white", (0, 0, 10, 10))
    frames[0].save(path := Path("a.gif").absolute(), append_images=frames[1:], duration=[900, 600])
    view = {"name": "frame 2, panel 1", "of": 5, "frame": 1, "box": [0.5, 0, 1, 1], "text": "later"}
    show_said(tab, [Meme("a", "new", path, None, None)], [{"text": "sooner later", "view": view}])
    assert "Highest of 5 views: frame 2, panel 1" in tab.inner_text(".card")
    assert tab.locator("blockquote").all_text_contents() == ["later", "sooner later"]
    expect(tab.locator("img[src]")).to_have_count(2)
    part, whole = (
        Image.open(urlopen(img.get_attribute("src"))) for img in tab.locator("img").all()
    )
    places = ((part, 10), (whole, 25), (whole, 65))
    assert (part.size, whole.size) == ((20, 30), (80, 30))
    assert [np.argmax(image.getpixel((x, 20))) for image, x in places] == [2, 0, 2]
    tab.get_by_text("The animation's frames").click()
    expect(tab.locator("img").last).to_have_css("filter", "blur(18px)")


def test_a_window_of_the_post_leaves_the_printed_words_in_sight(tab):
    view = {"name": "words 2 to 3", "of": 3, "frame": None, "box": None, "text": "long post"}
    show_said(tab, make_memes(1), [{"text": "printed", "post": "a long post here", "view": view}])
    assert tab.locator("blockquote:visible").all_text_contents() == ["printed", "long post"]


def test_a_picture_outside_shows_nothing_through_a_view_or_beside_a_post(tab):
    picture = save_picture(Path("private/a.png").absolute())
    write_csv(Path("set/train.csv"), [["image", "text", "label"], [picture, "a caption", 1]])
    view = {"name": "secret panel", "of": 2, "frame": None, "box": [0, 0, 1, 0.5], "text": "secret"}
    said = {"text": "secret words", "post": "a caption", "view": view}
    show_said(tab, read_dataset("set").memes, [said])
    page = Path("page.html").read_text()
    assert "secret" not in page and "data:image" not in page
    assert tab.inner_text(".post blockquote") == "a caption"
