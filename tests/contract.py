"""What every extractor must do: give its declared columns, the same each time, in any batch."""

import numpy as np

from memefuse.features.device import Device

from helpers import picture

TEXTS = ["Good Morning", "", "আজ আকাশ নীল and clear", "very long " * 40, "two\nlines"]
SIZES = [(40, 30), (1, 1), (300, 200), (3000, 2), (32, 32)]
MEMES = [
    {"image": picture(index, size), "text": text}
    for index, (size, text) in enumerate(zip(SIZES, TEXTS, strict=True))
]


def inputs_for(extractor):
    """Only what the extractor declares, with made-up rows for the earlier stages."""
    random, inputs = np.random.default_rng(0), []
    for count, meme in enumerate(MEMES):
        columns = {
            "grid": random.normal(size=(16, 32)).astype(np.float16),
            "boxes": np.sort(random.uniform(0, 50, (count, 2, 2)), 1).reshape(-1, 4),
            "features": random.normal(size=(count, 16)).astype(np.float16),
            "size": np.array([50, 50]),
        }
        rows = {
            part: columns.get(name.split(".")[1], random.normal(size=32).astype(np.float32))
            for part, name in extractor.sources().items()
        }
        inputs.append({part: meme[part] for part in extractor.reads} | rows)
    return inputs


def check_contract(extractor, memes=None):
    memes = memes or inputs_for(extractor)
    plain = extractor.load(Device("cpu"))(memes)
    encoder = extractor.load(Device("cpu"), extractor.sequences)
    columns = encoder(memes)
    assert list(plain) == list(extractor.outputs)
    assert set(columns) == {*extractor.outputs, *extractor.sequences}
    assert {len(column) for column in columns.values()} == {5}
    for name in extractor.vectors:
        assert (columns[name].ndim, columns[name].dtype) == (2, np.float32)
    for name in extractor.sequences:
        assert [row.ndim for row in columns[name]] == [2] * 5
    # Else the checks below would pass for a model that ignores its input.
    distinct = {str(row) for row in columns[extractor.outputs[0]]}
    assert len(distinct) >= (5 if extractor.vectors else 3)
    np.testing.assert_equal(plain, {name: columns[name] for name in plain})
    for row, meme in enumerate(memes):
        for name, [alone] in encoder([meme]).items():
            if isinstance(alone, str):
                assert alone == columns[name][row]
            else:
                rounding = 2e-3 if alone.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(alone, columns[name][row], atol=1e-4, rtol=rounding)
