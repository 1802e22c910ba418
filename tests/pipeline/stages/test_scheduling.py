"""How extraction is arranged: what is grouped, shared, overlapped and skipped, with no change."""

import json
import shutil
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from memefuse.cache import StageStore
from memefuse.cache.shard import is_intact, read_contents
from memefuse.features import EXTRACTORS, Encoder, Extractor
from memefuse.features.device import Device
from memefuse.features.image_encoder import ImageEncoder
from memefuse.features.pixels import Normaliser, resize_as
from memefuse.pipeline import Options, export, read_dataset
from memefuse.pipeline.stages import compute, prepare, scheduler

from helpers import edit_row, extend, flip_byte, picture, read_jsonl, save_picture, write_jsonl


def exported(data, recipe, stages, **options):
    export(read_dataset(data), "out.npz", stages, options=Options(recipe=recipe, **options))
    return dict(np.load("out.npz"))


@pytest.mark.parametrize("size", [(640, 427), (97, 301), (224, 224), (1, 1), (3, 40)])
@pytest.mark.parametrize("kind", ["Siglip", "Detr", "CLIP"])
def test_a_models_input_is_its_own_processors_to_the_bit(kind, size):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessor")()
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))
    ours = Normaliser.of_processor(processor, Device("cpu"))([resize_as(processor, image)])
    options = {"return_tensors": "pt", "input_data_format": "channels_last"}
    assert torch.equal(ours, processor(images=np.array(image), **options).pixel_values)


@pytest.mark.decode_workers
def test_pictures_of_one_shape_go_together_and_keep_their_values(data, recipe, monkeypatch):
    sizes = [(40, 30), (30, 40), (90, 90), (80, 60), (50, 20), (20, 50)]  # Five shapes.
    for number in range(1, 73):
        save_picture(data / f"img/{number}.png", number, size=sizes[number % 6])
    alone = exported(data, recipe, ["regions"], batch_size=1, cache="alone")
    calls, run_each = [], Device.run_each

    def counted(self, forward, batches):
        calls.extend(len(batch["pixels"]) for batch in batches)
        return run_each(self, forward, batches)

    monkeypatch.setattr(Device, "run_each", counted)
    together = exported(data, recipe, ["regions"], batch_size=4)
    assert calls == [4] * 18
    for name in alone.keys() - {"id"}:
        np.testing.assert_allclose(together[name], alone[name], atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize("in_one_run", [True, False])
def test_stages_with_one_model_share_the_rows_of_equal_texts(in_one_run, cli, data, whole_recipe):
    sat, bert = (f'model = "{whole_recipe.parent / name}"' for name in ("sat", "bert"))
    reader = f'extractor = "text-encoder", caption = "again", {bert}'
    lines = [
        f'stages.again = {{ extractor = "show-attend-tell", {sat} }}',
        f"stages.again-bert = {{ {reader} }}",
        f"stages.short = {{ {reader}, max_tokens = 9 }}",
    ]
    recipe = extend(whole_recipe, "\n".join(lines))

    def computed(stages):
        done = cli("features", data, "--recipe", recipe, "--stages", stages, "--json").json
        return {stage: counts["computed"] for stage, counts in done["stages"].items()}

    first = {} if in_one_run else computed("caption-sat-bert")
    counts = computed("caption-sat-bert,again-bert,short" if in_one_run else "again-bert,short")
    assert (counts | first)["caption-sat-bert"] == counts["short"] > 1
    assert counts["again-bert"] == 0
    rows = exported(data, recipe, ["caption-sat-bert", "again-bert"])
    np.testing.assert_equal(rows["again-bert.embedding"], rows["caption-sat-bert.embedding"])


def test_embeddings_are_read_without_their_grids(features, data, recipe, cache, monkeypatch):
    features("--stages", "image.grid")
    shards = {tuple(read_contents(path).columns): path for path in cache.glob("image-*/*.h5")}
    assert shards.keys() == {("embedding",), ("grid",)}
    checked = []
    monkeypatch.setattr(StageStore, "_check", lambda _, path: checked.append(path))
    exported(data, recipe, ["image.embedding"])
    assert set(checked) == {shards["embedding",]}


def test_a_regions_features_and_its_box_are_written_together(features, cache):
    features("--stages", "regions")
    [columns] = {tuple(read_contents(path).columns) for path in cache.glob("regions-*/*.h5")}
    assert {"features", "boxes", "count"} <= set(columns)


def test_a_later_releases_folder_stops_no_other_stage(features, cache):
    (cache / f"other-{'0' * 16}").mkdir(parents=True)
    (cache / f"other-{'0' * 16}/spec.json").write_text('{"format": 99, "identity": {}}')
    assert features("--stages", "bert").json["stages"]["bert"]["computed"] == 72


@pytest.fixture
def streams(monkeypatch):
    """The CPU takes several batches at once, as a GPU does."""
    start = Device.__init__

    def with_streams(self, name="auto"):
        start(self, name)
        self.streams = 3

    return lambda: monkeypatch.setattr(Device, "__init__", with_streams)


@pytest.mark.decode_workers
@pytest.mark.slow
def test_batches_that_overlap_give_the_same_bits(data, recipe, streams, monkeypatch):
    stages = ["image.grid", "text", "bert", "regions", "resnet50"]
    expected = exported(data, recipe, stages, batch_size=8, cache="other")
    threads, run = set(), Device.run

    def watched(self, forward, **inputs):
        threads.add(threading.current_thread())
        return run(self, forward, **inputs)

    streams()
    monkeypatch.setattr(Device, "run", watched)
    np.testing.assert_equal(exported(data, recipe, stages, batch_size=8), expected)
    assert threading.main_thread() not in threads


@pytest.mark.parametrize("size", [2, 16])
def test_batches_that_overlap_shrink_and_take_turns(size, features, streams, monkeypatch):
    room, run, pauses = threading.Lock(), Device.run_rows, [0.5]

    def cramped(self, forward, pixel_values):
        if len(pixel_values) > 2 or not room.acquire(blocking=False):
            raise torch.OutOfMemoryError("CUDA out of memory")
        try:
            time.sleep(pauses.pop() if pauses else 0)  # The others fail meanwhile.
            return run(self, forward, pixel_values=pixel_values)
        finally:
            room.release()

    streams()
    monkeypatch.setattr(Device, "run_rows", cramped)
    result = features("--stages", "image", "--batch-size", size)
    assert result.json["stages"]["image"] == {"computed": 72, "cached": 0, "failed": 0}
    assert "batches of 1" not in result.err


def test_the_model_goes_on_while_a_shard_is_written(features, monkeypatch):
    batches, went_on = [], threading.Event()
    run, write = Device.run_rows, StageStore.write

    def counted(self, forward, pixel_values):
        batches.append(len(pixel_values))
        if len(batches) == 3:
            went_on.set()
        return run(self, forward, pixel_values=pixel_values)

    monkeypatch.setattr("memefuse.cache.writer.FLUSH_SECONDS", 0)
    monkeypatch.setattr(Device, "run_rows", counted)
    monkeypatch.setattr(StageStore, "write", lambda *a: write(*a) if went_on.wait(20) else 1 / 0)
    assert features("--stages", "image", "--batch-size", 8).code == 0


def test_pictures_are_prepared_only_a_little_ahead(features, monkeypatch):
    prepared, lead = [], []
    decode, run = prepare.decode_pictures, Device.run_rows

    def watched(self, forward, pixel_values):
        lead.append(len(prepared) - len(lead))
        return run(self, forward, pixel_values=pixel_values)

    monkeypatch.setattr(prepare, "WORKERS", 2)
    monkeypatch.setattr(prepare, "decode_pictures", lambda p, t: prepared.extend(p) or decode(p, t))
    monkeypatch.setattr(Device, "run_rows", watched)
    features("--stages", "image", "--batch-size", 1)
    assert len(lead) == 72 and max(lead) <= 5


@pytest.mark.decode_workers
def test_an_extractor_may_prepare_in_a_way_that_no_worker_could(features, monkeypatch):
    class Wrapped(ImageEncoder):
        def load(self, device, sequences=()):
            encoder = super().load(device, sequences)

            def prepare(inputs):
                encoder.notes["seen"] += isinstance(inputs["image"], Image.Image)
                return lambda: encoder.prepare(inputs)

            return replace(encoder, prepare=prepare, run=lambda b: encoder.run([f() for f in b]))

    monkeypatch.setitem(EXTRACTORS, "siglip-image", Wrapped)
    assert "seen: 72 of 72" in features("--stages", "image").err


def test_no_row_is_stored_that_is_not_finite(cli, data, cache, models, monkeypatch):
    class Overflowing(Extractor):
        reads, sequences = ("text",), ("tokens",)

        def load(self, device, sequences=()):
            def run(batch):
                tokens = [np.array([[np.inf]], np.float32)] * len(batch)
                return {"embedding": np.ones((len(batch), 2), np.float32), "tokens": tokens}

            return Encoder(lambda inputs: None, run)

    monkeypatch.setitem(EXTRACTORS, "own", Overflowing)
    recipe = extend("default", f'stages.own = {{ extractor = "own", model = "{models}/bert" }}')
    assert "not finite" in cli("features", data, "--recipe", recipe, "--stages", "own").error
    assert not list(cache.glob("own-*/*.h5"))


def test_a_finished_job_is_reported_again_without_its_keys(features, data, monkeypatch):
    (data / "img/1.png").unlink()
    (data / "img/2.png").write_text("no picture")
    rows = [row | {"text": f"আজ আকাশ নীল {row['id']}"} for row in read_jsonl(data / "train.jsonl")]
    write_jsonl(data / "train.jsonl", rows)
    flags = ["--stages", "image-sentiment,text-sentiment"]
    features(*flags)
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.Scheduler, "fill", None)
        replayed = features(*flags)
    for path in (data.parent / "cache/memo").iterdir():
        path.write_text(json.dumps({"state": None}))
    worked_out = features(*flags)
    assert (replayed.json, replayed.err) == (worked_out.json, worked_out.err)
    assert len(replayed.json["failures"]) == 4 and "in the model's language" in replayed.err


@pytest.mark.parametrize("change", ["picture", "text", "order", "shard", "column"])
def test_any_change_is_seen_after_a_finished_job(change, features, data, cache):
    (data / "img/1.png").unlink()
    features()
    flags, expected = [], (0, 0)
    if change == "picture":
        picture(999).save(data / "img/7.png")
        expected = (1, 0)
    elif change == "text":
        edit_row(data / "val.jsonl", 0, text="other words")
        expected = (0, 1)
    elif change == "order":
        write_jsonl(data / "train.jsonl", read_jsonl(data / "train.jsonl")[::-1])
    elif change == "shard":
        shutil.rmtree(next(cache.glob("text-*")))
        expected = (0, 72)
    else:
        flags, expected = ["--stages", "image.grid,text"], (71, 0)
    done = features(*flags).json
    assert tuple(done["stages"][name]["computed"] for name in ("image", "text")) == expected
    assert [failure["id"] for failure in done["failures"]] == ["train-0"]


@pytest.mark.parametrize("finder", ["verify", "twin"])
def test_damage_that_left_the_times_alone_ends_a_receipt(finder, features, cli, cache, monkeypatch):
    for module in ("cache.memo", "cache.store", "pipeline.stages.receipt"):
        monkeypatch.setattr(f"memefuse.{module}.stamp_of", lambda status: str(status.st_size))
    monkeypatch.setattr("memefuse.cache.memo.SETTLED_SECONDS", -1)
    for stages in ("bert", "bert,text"):  # The second has the shard's checksum remembered.
        features("--stages", stages)
    flip_byte(next(cache.glob("bert-*/*.h5")), -100)
    stages = "bert,text"
    if finder == "verify":
        cli("cache", "verify")
    else:
        features("--stages", stages := "bert,roberta")
        cli("cache", "prune", "--yes")
    assert features("--stages", stages).code == 0
    assert [is_intact(path) for path in cache.glob("bert-*/*.h5")].count(True) == 1


def test_it_needs_no_record_of_its_own_installation(monkeypatch):
    monkeypatch.setattr(compute, "LIBRARIES", ("not-installed", "numpy"))
    assert compute._versions.__wrapped__() == {"numpy": np.__version__}
