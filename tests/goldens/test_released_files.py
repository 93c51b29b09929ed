"""What the first release stored still opens, and means what it meant then.

That release's code (commit 547e72d) wrote the files in `cases/released` and worked out the numbers here, so
they are never updated. The two rankers are small ones with arbitrary weights, and the library's folder
was renamed. Databases, bundles and snapshots have their tests beside those of their readers.
"""

import json
import lzma
import shutil
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from forked import run_command
from support import CASES, find, parse_nest, request, rewrite

from loopwright.backends.c.rewrite import render
from loopwright.instructions.models import read_model
from loopwright.instructions.reordering import reorder
from loopwright.ir import tree
from loopwright.libraries import learned as stored_library
from loopwright.libraries.matching.finding import Matcher
from loopwright.libraries.programs import program
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.model import features
from loopwright.model.listing import Listing
from loopwright.model.ranker import Ranker
from loopwright.model.strategy import model as stored_strategy
from loopwright.sandbox import Runner
from loopwright.training.corpus import Corpus
from loopwright.training.opening import open_entry
from loopwright.training.refreshing import refresh
from loopwright.transform.rules.abstraction import Abstraction
from loopwright.transform.schedule import Schedule
from loopwright.tuning.load_source import read_program

RELEASED = CASES / "released"


def unpacked(name):
    return json.loads(lzma.decompress((RELEASED / name).read_bytes()))


# Each sample's source, with schedules of every kind of step and their features, in hundredths.
STORED = unpacked("schedules.json.xz")
TARGET = Target(**STORED["target"] | {"caches": tuple(STORED["target"]["caches"])})
BUILD = {"cc": "gcc", "cflags": TARGET.flags}


def assert_same_features(vector, stored, kind="features"):
    """By name, since features may be added."""
    now = dict(zip(features.NAMES if kind == "features" else features.SETTING, vector, strict=True))
    then = {name: value / 100 for name, value in zip(STORED[kind], stored, strict=True)}
    assert {name: now[name] for name in then} == pytest.approx(then, abs=0.0051)


@pytest.mark.parametrize("name", STORED["samples"])
def test_schedules_replay_and_have_their_stored_features(name):
    sample = STORED["samples"][name]
    source, options = sample["source"].encode(), BUILD | {"reassociate": sample["reassociate"]}
    nests = {(each.function, each.label): each.nest for each in find(source, **options)}

    for then in sample["nests"]:
        nest = nests[then["function"], then["label"]]
        featurizer = features.Featurizer(nest, Values(then["sizes"], then["scale"]), TARGET)
        # The analysis now knows more than the release did about the loops that are not affine.
        comparable = not any("loop" in leaf.statement.operations for leaf in tree.leaves(nest.body))
        if comparable:
            assert_same_features(featurizer.setting, then["setting"], "setting")
            assert_same_features(featurizer.original, then["original"])
        for text, vector in then["schedules"].items():
            schedule = Schedule.parse(text)
            transformed = schedule.apply(nest)
            assert str(schedule) == text
            assert render(transformed).text != nest.site.text
            if comparable:
                assert_same_features(featurizer.of(schedule, transformed), vector)
    for function, rule in sample["rules"]:
        assert rewrite(source, rule, function=function, **options) != source


@pytest.mark.parametrize(
    ("ranker", "reader", "speedups"),
    [
        ("learned", "loopwright.model.learned", [3.9098, 0.8639, 0.8525, 1.2642]),
        ("looplearner", "loopwright.model.looplearner.model", [0.4723, 0.7018, 0.707, 0.8028]),
    ],
)
def test_a_ranker_predicts_what_it_did(ranker, reader, speedups):
    model = import_module(reader).read((RELEASED / f"{ranker}.npz").read_bytes())
    nest = parse_nest(STORED["samples"]["gemm.c"]["source"], **BUILD)
    schedules = list(map(Schedule.parse, ("interchange(j,k)", "tile(i,j,16)", "unroll(k,4)", "jam(i,2)")))
    ranking = Ranker(model, nest, Values({}, 256), TARGET)
    for schedule in schedules:
        ranking.encode(schedule, schedule.apply(nest))

    assert [each.speedup for each in ranking.predict(schedules)] == pytest.approx(speedups, abs=2e-4)


def test_a_strategy_keeps_its_states_and_values():
    strategy = stored_strategy.read((RELEASED / "strategy.npz").read_bytes())
    counts = {"depth": 1, "static_limits": 1, "loop_schedule": 1, "auxiliary_indices": 1, "unnormalised": 1}
    state = Abstraction(**dict.fromkeys(Abstraction._fields, 0) | counts | {"loops": 2})

    assert {group: (len(table.rows), table.rows[state]) for group, table in strategy.tables.items()} == {
        "openmp": (276, {"count": 100.6, "normalise": 60.36}),
        "mpi": (290, {"count": 81.868, "normalise": 41.75}),
        "gpu": (290, {"count": 85.184, "normalise": 41.461}),
        "fpga": (255, {"count": 57.159, "normalise": 41.079}),
    }
    assert strategy.tree.ready(state) == ()


def test_a_learned_library_has_its_formulas_and_is_found_in_code():
    then = unpacked("library.json.xz")
    library = stored_library.from_json(then["stored"])
    source = "void f(int n, float *a, float *b) { for (int i = 0; i < n; i++) b[i] = a[i] > 0 ? a[i] : 0; }"
    asked = request(source, reassociate=True)

    def read(source):
        return read_program(replace(asked, source=source), Runner())

    matches = Matcher([library], (), read).matches(code := read(asked.source), code.functions())

    printed = {each.signature.name: program(each.signature, each.cases) for each in library.functions}
    assert printed == then["printed"]
    assert [call.signature.name for match in matches for call in match.calls] == ["f01"]


def test_a_corpus_is_whole():
    corpus = Corpus(RELEASED / "corpus")

    def lines(kind):
        (file,) = corpus.folder.glob(f"{kind}-*")
        return list(map(json.loads, lzma.decompress(file.read_bytes()).splitlines()))[1:]

    records = [record.to_json() for record in corpus.records()]
    explored = [{"name": n, "machine": "fixed", **e.to_json()} for n, e in corpus.explorations().items()]

    assert (len(corpus.entries()), len(corpus.waiting())) == (7, 1)
    assert json.loads(json.dumps([records, explored])) == [lines("measured"), lines("explored")]


def test_the_records_of_a_corpus_have_the_features_and_listings_that_are_worked_out_now(tmp_path):
    records = Corpus(RELEASED / "corpus").records()

    assert len(records) == 6
    for at, then in enumerate(records):
        now, folder = refresh(then), tmp_path / str(at)
        folder.mkdir()
        assert [row.schedule for row in now.rows] == [row.schedule for row in then.rows]
        for new, old in zip(now.rows, then.rows, strict=True):
            assert_same_features(new.vector, features.packed(old.vector))
        assert Listing.of(open_entry(then.entry, folder, Runner()).task.nest) == then.listing


@pytest.mark.parametrize("name", ["scheduler_table.npz", "scheduler_network.npz"])
def test_a_scheduling_model_hides_the_latency_of_loads(name):
    chains = (f"ldr d{n}, [x{n}]\nfmul d{n}, d{n}, d{n}\nfadd d{n}, d{n}, d{n}\n" for n in range(3))
    model = read_model((RELEASED / name).read_bytes(), name)

    result = reorder("".join(chains).encode(), "cortex-a53", Runner(), model=model)

    assert result.cycles_after < result.cycles_before


def test_training_a_scheduler_resumes_from_its_work_folder(tmp_path):
    work, output = shutil.copytree(RELEASED / "scheduler_work", tmp_path / "work"), tmp_path / "table.npz"
    options = ("--cpu", "cortex-a53", "--learner", "table", "--programs", 1, "--work", work, "-o", output)

    done = run_command("scheduler", "train", RELEASED / "corpus", *options)

    assert done.returncode == 0, done.stderr
    assert len(list(work.rglob("*.xz"))) == len(list((RELEASED / "scheduler_work").rglob("*.xz")))
    now, then = (read_model(f.read_bytes(), f.name) for f in (output, RELEASED / "scheduler_table.npz"))
    assert now.preference.classes == then.preference.classes
    assert np.array_equal(now.preference.prefers, then.preference.prefers)
