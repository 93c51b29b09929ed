"""The default ranker's trees, its file, and what the shipped weights know."""

import io
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from support import parse_nest, request

from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model import archive, learned
from loopwright.model.features import NAMES, Featurizer
from loopwright.model.labels import label
from loopwright.model.ranker import Ranker
from loopwright.model.trees import DEPTH
from loopwright.sandbox import Runner
from loopwright.training.boosting import forest_of
from loopwright.transform.schedule import Schedule
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.models import chosen_model, shipped_model
from loopwright.tuning.observer import Observer

TARGET = Target("test", "x86_64", 1, (32 << 10, 512 << 10, 8 << 20), 32, "gcc", "12", "-O3", "test")
WALK = """void kernel(int n, float a[n][n]) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[%s][%s] *= 2;
}"""


@pytest.mark.parametrize("rows", [1, 8, 9, 64, 700])
def test_the_trees_give_what_lightgbm_does(rows):
    inputs = np.random.default_rng(0).normal(size=(2000, 9)).round(1).astype(np.float32)
    targets = np.sin(inputs[:, 0] * inputs[:, 1]) + (inputs[:, 2] > 0.3)
    settings = {"max_depth": DEPTH, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(inputs, targets), 20)

    assert forest_of(booster)(inputs[:rows]) == pytest.approx(booster.predict(inputs[:rows]), abs=1e-5)


def altered(header=(), content=None, **arrays):
    stored = dict(np.load(io.BytesIO(content or archive.shipped("learned"))))
    changed = json.loads(stored["header"].tobytes()) | dict(header)
    stored |= {"header": np.frombuffer(json.dumps(changed).encode(), np.uint8)}
    stored |= {name: change(stored[name]) for name, change in arrays.items()}
    np.savez(file := io.BytesIO(), **stored)
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "damaged"),
        (lambda: archive.shipped("learned")[:5000], "damaged"),
        (lambda: archive.shipped("looplearner"), "for 'looplearner', not for 'learned'"),
        (lambda: altered({"format": 2}), "has format 2"),
        (lambda: altered({"inputs": ["phase of the moon"]}), "from a newer Loopwright"),
        (lambda: altered({"layers": 9}), "damaged"),
        (lambda: altered(leaves=lambda leaves: leaves * np.nan), "not finite"),
        (lambda: altered(leaves=lambda leaves: leaves[1:]), "not complete"),
        (lambda: altered(columns=lambda columns: columns + 9999), "damaged"),
        (lambda: altered(calibration=lambda _: np.zeros(3)), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_reason(make, message):
    with pytest.raises(archive.BadModel, match=message):
        learned.read(make())


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_model_file_runs_no_code(tmp_path):
    payload = Toucher(tmp_path / "ran")

    for content in (pickle.dumps(payload), altered(leaves=lambda _: np.array([payload]))):
        with pytest.raises(archive.BadModel):
            learned.read(content)

    assert not payload.path.exists()


def test_inputs_are_matched_by_name():
    last, chance = len(learned.INPUTS) - 1, np.random.default_rng(0)
    inputs, weights = chance.random((20, last + 1), np.float32), chance.random((last + 1, 1), np.float32)
    both = replace(learned.read(archive.shipped("learned")), layers=((weights, np.ones(1)),), origin=None)
    backward = {"columns": lambda columns: last - columns, "weights0": lambda weights: weights[::-1]}

    model = learned.read(altered({"inputs": learned.INPUTS[::-1]}, both.content, **backward))

    assert model.scores(inputs) == pytest.approx(both.scores(inputs), abs=1e-3)


def predicted(source, schedule):
    nest, parsed = parse_nest(source), Schedule.parse(schedule)
    ranker = Ranker(shipped_model("learned"), nest, Values({}, 1500), TARGET)
    ranker.encode(parsed, parsed.apply(nest))
    return ranker.predict([parsed])[0]


def test_the_shipped_model_tells_a_good_interchange_from_a_bad_one():
    good, bad = (predicted(WALK % order, "interchange(i,j)") for order in (("j", "i"), ("i", "j")))

    assert good.speedup > 3 > 0.5 > bad.speedup
    assert good.chance > 0.9 > 0.1 > bad.chance


def test_features_describe_the_transformed_nest():
    nest, schedule = parse_nest(WALK % ("j", "i")), Schedule.parse("interchange(i,j); unroll(i,4)")
    features = Featurizer(nest, Values({}, 1023), TARGET)

    before, after = (
        dict(zip(NAMES, vector, strict=True))
        for vector in (features.original, features.of(schedule, schedule.apply(nest)))
    )

    assert (before["loads far"], before["loads next"], before["trips"], before["step"]) == (1, 0, 10, 0)
    assert (after["loads far"], after["loads next"], round(after["step"]), after["unroll"]) == (0, 1, 2, 1)
    assert before["misses 1"] > after["misses 1"] + 3


def test_a_damaged_model_for_the_target_leaves_the_shipped_one_serving():
    model, report, (note,) = chosen_model(replace(request(""), weights=b"junk"))

    assert (report.version, report.retrained) == (shipped_model("learned").version, False)
    assert model.version == report.version
    assert "damaged" in note


@pytest.mark.parametrize(
    ("status", "speedup", "interval", "wanted"),
    [
        ("verified", 2.0, (1.9, 2.1), 2.0),
        ("verified", 2.0, (1.2, 2.6), None),
        ("verified", 2.0, None, None),
        ("slower", 0.3, None, 0.3),
        ("slower", 0.01, (0.005, 0.02), 0.125),
        ("wrong", 2.0, (1.9, 2.1), None),
        ("crashed", None, None, None),
        ("verified", float("inf"), (1.0, 1.0), None),
    ],
)
def test_failed_and_noisy_timings_are_no_labels(status, speedup, interval, wanted):
    assert label(status, speedup, interval) == wanted


def test_without_the_extra_the_default_ranks_and_the_rest_say_what_is_missing(tmp_path):
    (file := tmp_path / "walk.c").write_text(WALK % ("j", "i"))
    blocked = "import sys; sys.modules.update(dict.fromkeys(['torch', 'gensim', 'lightgbm', 'sklearn']));"

    def run(*arguments):
        command = [sys.executable, "-c", blocked + "from loopwright.cli.main import main; main()", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    job = json.loads(run("tune", file, "--mode", "static", "--json").stdout)

    assert job["model"] == {
        "ranker": "learned",
        "version": shipped_model("learned").version,
        "retrained": False,
    }
    assert "shipped" in job["notes"][0]
    assert job["loops"][0]["candidates"][0]["chance"] > 0.9
    for refused in (run("tune", file, "--mode", "static", "--ranker", "looplearner"), run("model", "train")):
        assert refused.returncode == 2
        assert "`learn` extra" in refused.stderr


def test_threads_raise_a_prediction_though_the_model_has_seen_none():
    nest, values = parse_nest(WALK % ("i", "j")), Values({"n": 200}, 200)
    schedules = [Schedule.parse(text) for text in ("unroll(j,4)", "unroll(j,4); parallel(i)")]
    found = []
    for threads in (1, 4):
        ranker = Ranker(learned.read(archive.shipped("learned")), nest, values, TARGET, threads)
        for schedule in schedules:
            ranker.encode(schedule, schedule.apply(nest))
        found.append(ranker.predict(schedules))
    (alone, _), (serial, shared) = found

    assert serial.speedup == pytest.approx(alone.speedup)
    assert shared.speedup > 1.5 * serial.speedup
    assert shared.chance > serial.chance


def test_static_mode_recommends_only_a_likely_gain():
    base = learned.read(archive.shipped("learned"))
    doubting = replace(base, calibration=replace(base.calibration, chance=(0.0, 0.0001)), origin=None)

    def answer(**options):
        asked = request(WALK % ("j", "i"), mode="static", **options)
        return tune(replace(asked, weights=doubting.content), Runner(), Observer()).loops[0]

    assert answer().recommended is None
    assert "only a 50% chance" in answer().reason
    assert answer(threshold=1).recommended
