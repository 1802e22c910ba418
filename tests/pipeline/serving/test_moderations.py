"""`POST /v1/moderations`, as OpenAI's own client and types see it."""

import json
from pathlib import Path

import openai
import pytest
from openai.types import ModerationCreateResponse
from openai.types.moderation import Categories

from memefuse.pipeline import Options, read_dataset, train
from memefuse.pipeline.data.reader import read_tasks

from helpers import make_dataset, picture, read_jsonl, write_jsonl
from pictures import encode
from servers import image_part, message

HARMLESS, HATEFUL = (encode(picture(900, tint=tint)) for tint in ((127, 0, 0), (0, 127, 0)))


def create(server, given, key="unused"):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0) as client:
        raw = client.moderations.with_raw_response.create(
            model="omni-moderation-latest", input=given
        )
    ModerationCreateResponse.model_validate_json(raw.text, strict=True)  # The client is lenient.
    return raw.parse().results


def test_a_post_gets_one_result_with_the_probability_of_hate(serve):
    server = serve("both")
    texts = [{"type": "text", "text": text} for text in ("la", "la la")]
    for meme, is_hateful in ((HARMLESS, False), (HATEFUL, True)):
        [result] = create(server, [texts[0], image_part(meme), texts[1]])
        expected = server.score(meme, post="la\nla la")["proba"]
        assert result.category_scores.hate == pytest.approx(expected, abs=1e-6)
        assert result.flagged is result.categories.hate is is_hateful
        assert result.reads == ["image", "text"] and result.model_extra.keys() == {"reads"}


def test_the_other_categories_have_no_probability_and_no_input(serve):
    [result] = create(serve(), [image_part(HARMLESS)])
    found = result.model_dump(by_alias=True)
    others = {field.alias or name for name, field in Categories.model_fields.items()} - {"hate"}
    assert found["category_scores"].keys() == {*others, "hate"}
    assert {found["category_scores"][name] for name in others} == {-1}
    assert [name for name, own in found["category_applied_input_types"].items() if own] == ["hate"]
    assert result.categories.illicit is None


def test_of_several_pictures_the_worst_counts(serve):
    server = serve()
    [result] = create(server, [image_part(HARMLESS), image_part(HATEFUL), image_part(HARMLESS)])
    assert result.category_scores.hate == pytest.approx(server.score(HATEFUL)["proba"], abs=1e-6)
    assert result.flagged


def test_each_text_gets_a_result_from_a_run_on_text(serve):
    server, texts = serve("reader"), ["la", "meme la la la", ""]
    found = [result.category_scores.hate for result in create(server, texts)]
    assert found[:2] == pytest.approx([server.score(text=t)["proba"] for t in texts[:2]], abs=1e-5)
    assert len({*found}) == 3 and len(create(server, "la")) == 1
    half_an_emoji = {"content": json.dumps({"input": "la \ud83d"})}
    kind = {"content-type": "application/json"}
    assert server.client.post("/v1/moderations", **half_an_emoji, headers=kind).status_code == 200


def test_what_was_not_read_is_flagged_and_not_called_hate(serve):
    text = {"type": "text", "text": " ".join(map(str, range(5000)))}
    [result] = create(serve("both", "--threshold", 1), [image_part(HARMLESS), text])
    assert (result.flagged, result.categories.hate) == (True, False)
    assert "more frames, panels or words" in result.unread


def test_the_client_raises_with_the_cause(serve, monkeypatch):
    monkeypatch.setenv("MEMEFUSE_TOKEN", "sesame")
    server = serve()
    with pytest.raises(openai.AuthenticationError):
        create(server, [image_part(HARMLESS)])
    broken = {"type": "image_url", "image_url": {"url": "data:image/png;base64,a!b"}}
    for given, cause in [
        ("words alone", "reads each meme's picture"),
        ([image_part(HARMLESS), image_part(b"<html>")], "picture 2 cannot be scored: not an image"),
        ([broken], "input.0.image_url.url: this is not base 64"),
        ([{"type": "audio"}], "input.0: "),
        ([], "at least 1 item"),
        (["la"] * 33, "at most 32 items"),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            create(server, given, "sesame")
        assert cause in raised.value.body["message"]


def test_only_a_run_about_hate_gives_its_probability(serve, recipe):
    def served(name, dataset):
        train(dataset, "linear", ["image"], out=name, options=Options(recipe=recipe))
        return serve(Path(name).absolute())

    grades = make_dataset(Path("a"), labels=("not harmful", "somewhat harmful", "very harmful"))
    server = served("graded", read_dataset(grades, multiclass=True))
    [result] = create(server, [image_part(HATEFUL)])
    harmless = server.score(HATEFUL)["probabilities"]["not harmful"]
    assert result.flagged and result.category_scores.hate == pytest.approx(1 - harmless, abs=1e-6)

    topics = read_dataset(make_dataset(Path("b"), labels=("cats", "dogs", "rain")))
    assert "classes is harmless" in message(served("topics", topics).moderate("la"), 400)

    for path in make_dataset(Path("c")).glob("*.jsonl"):
        write_jsonl(path, [row | {"joy": row["label"]} for row in read_jsonl(path)])
    [result] = create(served("joy", read_tasks("c", ["joy", "label"])), [image_part(HATEFUL)])
    assert result.flagged and result.category_scores.joy > 0.5
    assert (result.category_scores.hate, result.category_applied_input_types.hate) == (-1, [])
