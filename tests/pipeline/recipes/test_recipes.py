import pytest

from memefuse.pipeline import InputError
from memefuse.pipeline.recipes import read_recipe


def recipe_of(folder, text):
    (folder / "mine.toml").write_text(text)
    return read_recipe(folder / "mine.toml")


def test_swapping_a_model_drops_the_old_revision_and_keeps_the_rest(tmp_path):
    default = read_recipe("default")
    mine = recipe_of(tmp_path, 'extends = "default"\nstages.bert.model = "some/other"')
    bert = mine.stages.pop("bert").extractor
    assert (bert.model, bert.revision, bert.max_tokens) == ("some/other", None, 128)
    assert mine.stages == {name: s for name, s in default.stages.items() if name != "bert"}
    assert mine.features == default.features


def test_a_flag_wins_over_the_recipe_and_the_recipe_over_its_parent(tmp_path):
    (tmp_path / "parent.toml").write_text('extends = "default"\nheads.mlp = {width = 8, seeds = 2}')
    mine = recipe_of(tmp_path, 'extends = "parent.toml"\nheads.mlp = {seeds = 3, seed = 1}')
    head = mine.head("mlp", seed=4, seeds=None)
    assert (head.width, head.seeds, head.seed) == (8, 3, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stages = [", r"mine\.toml: .*end of document"),
        ("colour = 1", "`colour`: no such setting"),
        ("format = 99", "needs a newer memefuse"),
        ('features = ["sound"]', "no stage 'sound'. The recipe has image, text"),
        ('features = ["text.grid"]', "stage text gives no 'grid'"),
        ("stages.bert.max_token = 9", r"\[stages\.bert\]: `max_token`: no such setting"),
        ('stages.bert.max_tokens = "9"', "`max_tokens`: input should be a valid integer"),
        ('stages.new.model = "a/b"', "a new stage needs an `extractor`. Choose from siglip-image"),
        ('stages."../up" = {extractor = "timm", model = "a/b"}', "name may hold only"),
        ('stages.image.store = ["tokens"]', "`store` must be a list"),
        ("heads.tree.c = 1", "no head 'tree'. Choose from mlp, lightgbm, linear"),
        ("heads.mlp.dropout = 1.5", "head mlp: `dropout`: input should be less than 1"),
    ],
)
def test_a_bad_recipe_names_the_place(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        recipe_of(tmp_path, f'extends = "default"\n{text}')


def test_a_recipe_cannot_extend_itself(tmp_path):
    with pytest.raises(InputError, match="extends itself"):
        recipe_of(tmp_path, 'extends = "mine.toml"')
