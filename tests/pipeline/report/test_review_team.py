"""Two moderators and two questions, from `rank` to `train` and back, in both browsers."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset

from browser import InChromium, InFirefox, chromium, firefox, wait_for
from helpers import extend, read_csv

pytestmark = pytest.mark.browser

IDS = ".item:not([hidden]) dt:first-child + dd:last-child"


@pytest.fixture
def ranking_recipe(recipe, models):
    return extend(recipe, f'stages.toxicity.model = "{models / "sst"}"')


@pytest.fixture
def ranks(cli, ranking_recipe):
    return lambda *arguments: cli("rank", *arguments, "--recipe", ranking_recipe)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def new_people(request, tmp_path_factory):
    """Gives two people, each at a browser of their own in which the next page starts empty."""
    with ExitStack() as stack:
        if request.param == "firefox":
            folders = [tmp_path_factory.mktemp("downloads") for _ in range(2)]
            people = [InFirefox(stack.enter_context(firefox(each)), each) for each in folders]
            yield lambda: people
        else:
            browser = stack.enter_context(chromium())
            yield lambda: [InChromium(browser.new_page(offline=True)) for _ in range(2)]


@pytest.fixture
def team(new_people, ranks, data):
    """Ana and Ben, at one page of the dataset's memes."""
    assert ranks(data, "--report", "hate.html").code == 0
    people = new_people()
    for person, name in zip(people, ["Ana", "Ben"], strict=True):
        if isinstance(person, InChromium):
            person.tab.on("dialog", lambda dialog: dialog.accept())
        person.open("hate.html")
        person.sign(name)
    return people


def states(person, count):
    return [text.split(" · ")[0] for text in person.texts(".decision")[:count]]


def test_disagreements_are_votes_and_a_page_settles_them(team, cli):
    ana, ben = team
    ids = ana.texts(IDS)
    ana.press("h h n h")
    ben.press("h n s")
    hers, his = ana.save(), ben.save()
    assert hers.name.startswith("decisions-hate-ana-") and "-ben-" in his.name
    rows = read_csv(his)
    assert {(row["question"], row["moderator"]) for row in rows} == {("hate", "Ben")}

    def labels():
        found = {meme.id: meme.label for meme in read_dataset("Downloads").memes}
        return [found[name] for name in ids[:4]]

    assert labels() == [1, None, 0, 1]
    result = cli("inspect", hers, his, "--report", "disputed.html")
    assert "agree on 1 of the 2 memes" in result.err and ids[1] in result.err
    ben.open("disputed.html")
    ben.sign("Cem")
    assert (ben.texts(IDS), states(ben, 9)) == ([ids[1]], ["Tied"])
    assert ben.text(".votes") == "Ana: Hateful · Ben: Not hateful"
    ben.press("n")
    ben.save()
    assert labels() == [1, 0, 0, 1]


def test_a_colleagues_file_replaces_nothing_and_its_loading_is_undone(team):
    ana, ben = team
    ana.press("h h")
    ben.press("n h n")
    assert ana.load(ben.save()) == "Loaded 3 decisions."
    assert states(ana, 4) == ["Tied", "Hateful", "Not hateful", "Undecided"]
    assert ana.text("#unsaved") == "2 decisions not saved to a file yet"
    ana.press("u")
    assert states(ana, 3) == ["Hateful", "Hateful", "Undecided"]
    assert [row["label"] for row in read_csv(ana.save())] == ["hateful", "hateful"]


def test_each_question_has_its_own_decisions_through_train(team, ranks, cli, data, ranking_recipe):
    ana, _ = team
    ana.press("h n")
    on_hate = ana.save()
    Path("rules.txt").write_text("No <b>adverts</b>.\nJokes about cats are allowed.")
    assert ranks(data, "--policy", "rules.txt", "--report", "hate.html").code == 0
    ana.open("hate.html")  # The same file, so even Firefox has the same storage.
    assert set(states(ana, 99)) == {"Undecided"}
    rules = ana.texts("#rules li")
    assert rules[0] == "No <b>adverts</b>." and rules[1].startswith("Allowed: Jokes about cats")
    assert ana.text("#class-0").startswith("Breaks the rules")
    assert "answers “hate”" in ana.load(on_hate)
    for _ in range(12):
        ana.tap("y")
        ana.tap("n")
    on_rules = ana.save()
    assert on_rules.name.startswith("decisions-policy-no-")

    flags = ["--recipe", ranking_recipe, "--head", "linear", "--features", "image", "--out", "run"]
    assert "learns one question" in cli("train", on_hate, on_rules, *flags).error
    assert "--policy" in cli("train", data, on_rules, *flags).error
    assert cli("train", on_rules, *flags).code == 0
    again = ["--report", "again.html", "--decisions", on_hate, on_rules, "--out", "scores.csv"]
    assert cli("predict", "run", data, *again).code == 0
    ana.open("again.html")
    assert ana.texts("#rules li") == rules
    assert ana.text("#counts").startswith("24 of 72 decided: 12 breaks the rules")


def test_files_carry_the_history_and_free_the_storage(team, ranks, data, monkeypatch):
    ana, ben = team
    labelled = ana.texts(IDS)[:3]
    ana.press("h n h")
    ana.save()
    stored = "Object.keys(localStorage).filter(name => name.includes('hate')).length"
    assert ana.run(stored) == 3
    assert ranks(data, "--report", "hate.html", "--decisions", "Downloads").code == 0
    shutil.copy("hate.html", "renamed.html")
    for person, page in [(ana, "hate.html"), (ben, "renamed.html")]:
        person.open(page)
        assert states(person, 4) == ["Hateful", "Not hateful", "Hateful", "Undecided"]
        assert (person.run(stored), person.text("#unsaved")) == (0, "Nothing to save")
    monkeypatch.setattr("memefuse.pipeline.predicting.review.MOST_REVIEWED", 69)
    assert ranks(data, "--report", "more.html", "--shuffle", "--decisions", "Downloads").code == 0
    ana.open("more.html")
    assert len(ana.texts(IDS)) == 69 and not {*ana.texts(IDS)} & {*labelled}


def test_after_a_filter_a_key_labels_and_back_shows_no_picture(team):
    ana, _ = team
    ana.run("document.querySelector('#label').focus()")
    ana.press("n")
    assert ana.run("document.querySelector('#label').value") == "all"
    assert states(ana, 1) == ["Not hateful"]
    ana.save()
    ana.press("v")
    shown = "document.querySelectorAll('.picture input:checked').length"
    assert ana.run(shown) == 1
    Path("elsewhere.html").write_text("<!doctype html><title>Elsewhere</title>")
    ana.open("elsewhere.html")
    ana.back()
    wait_for(lambda: ana.run("document.readyState == 'complete' && document.title != 'Elsewhere'"))
    assert ana.run(shown) == 0
