"""A `.toml` file that says how to read a dataset."""

from pathlib import Path

import pytest

from memefuse.pipeline import read_dataset

from helpers import make_dataset
from packing import content, pack_loose

TABLE = "words,verdict,label\nhi,remove,0\nbye,keep,1\n"
KEYS = 'path = "../m.csv"\ntext_column = "words"\nlabel_column = "verdict"\nhateful = "remove"\n'


def test_its_paths_start_from_its_folder_and_keywords_override_it():
    pack_loose(".", {"data/m.csv": TABLE, "data/ways/strict.toml": KEYS.encode("utf-8-sig")})
    path = "data/ways/strict.toml"
    assert read_dataset(path).name == "strict"
    assert content(path) == [(None, "hi", 1), (None, "bye", 0)]
    assert content(path, hateful=["keep"]) == [(None, "hi", 0), (None, "bye", 1)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("path = ", "is not valid TOML"),
        ('images = "."', "does not say where the dataset is"),
        (
            'path = "."\nlabel-column = "a"',
            "no key 'label-column' for a dataset. The keys are path,",
        ),
        ('path = "."\nmulticlass = "yes"', "multiclass must be true or false"),
        ('path = "gone"', "no dataset at"),
        ('path = "m.toml"', "no dataset at"),
    ],
)
def test_a_mistake_in_it_is_named(keys, message, cli):
    Path("m.toml").write_text(keys)
    error = cli("inspect", "m.toml").error
    assert "m.toml" in error and message in error


def test_test_on_takes_one_and_else_the_flags_of_data(ablate, data):
    sizes = [("train", 72), ("test", 12)]  # Its first memes are those of `data`.
    other = make_dataset(Path("other"), sizes, labels=("keep", "remove"))
    Path("other.toml").write_text(f'path = "{other}"\nhateful = ["remove"]')
    flags = ["--heads", "linear", "--text-column", "text", "--hateful", "1"]
    result = ablate(*flags, "--test-on", "other.toml")
    assert result.code == 0
    make_dataset(Path("third"), sizes, labels=("not hate", "hate"))
    result = ablate(*flags, "--test-on", "third", "--out", "third-out")
    assert "--hateful names '1'" in result.error and "If third needs others" in result.error
