"""The generator, the project's corpus, and the commands that collect, train and evaluate."""

import json
import lzma
import os
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import corpora
import pytest
from support import CASES

from loopwright.model import archive, features, learned
from loopwright.model.looplearner import model as looplearner
from loopwright.sandbox import Runner
from loopwright.training.corpus import Corpus
from loopwright.training.entry import held_out
from loopwright.training.evaluation import DEEP, DESIGNS
from loopwright.training.generator import generate_entries
from loopwright.training.loops import count, loops_of
from loopwright.training.opening import open_entry
from loopwright.training.refreshing import refresh
from loopwright.training.templates import families

pytestmark = pytest.mark.xdist_group("corpus")  # so that only one process reads it


def run(*arguments):
    command = [sys.executable, "-m", "loopwright", *map(str, arguments)]
    env = os.environ | {"OMP_NUM_THREADS": "1"}  # threads that spin for a busy core are far slower than one
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False)


def answer(*arguments):
    done = run(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_seed_gives_the_same_nests_and_every_family_can_be_rewritten(tmp_path):
    entries, again, others = (list(islice(generate_entries(seed), len(families()))) for seed in (7, 7, 8))

    assert entries == again
    assert sum(a.source != b.source for a, b in zip(entries, others, strict=True)) > 0.9 * len(entries)
    for entry in entries:
        opened = open_entry(entry, tmp_path, Runner())
        assert opened.task.generator.sizes.natural(opened.values), entry.source


def test_the_projects_corpus_is_small_and_holds_no_sample_kernel():
    records, samples = corpora.records(), {file.read_text() for file in (CASES / "kernels").glob("*.c")}

    assert sum(file.stat().st_size for file in corpora.FOLDER.iterdir()) < 15e6
    shipped = learned.read(archive.shipped("learned"))
    loops = loops_of(records)
    assert len(loops) >= 2000
    assert count(loops)["variants"] >= 40_000
    assert sum(held_out(loop.family) and loop.timed >= DEEP for loop in loops) >= 40
    assert sum(len(record.rows) for record in records) >= shipped.about["variants"]
    for record in records:
        assert record.machine.cpu
        assert record.features == features.VERSION
        assert record.entry.source not in samples


def test_stored_features_are_those_that_a_job_computes():
    """If this fails, a feature has changed: raise `features.VERSION`, and train the shipped model again."""
    portable = [r for r in corpora.some_records(400) if r.entry.cc == "cc" and "march" not in r.entry.cflags]
    for record in portable[::8]:
        fresh = refresh(replace(record, features=0))

        assert fresh.features == features.VERSION
        assert [row.schedule for row in fresh.rows] == [row.schedule for row in record.rows]
        for old, new in zip(record.rows, fresh.rows, strict=True):
            assert new.vector == pytest.approx(old.vector, abs=0.011), (record.entry.name, old.schedule)
    assert portable


def test_a_code_base_is_harvested_measured_and_resumed(tmp_path):
    code, folder = tmp_path / "code", tmp_path / "corpus"
    (code / "sub").mkdir(parents=True)
    (code / "real.h").write_text("typedef float real;\n")
    (code / "broken.c").write_text("void f( {\n")
    (code / "sub/walk.c").write_text(
        '#include "../real.h"\nvoid walk(int n, real *a) {\n'
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[j * n + i] += 1;\n}\n"
    )
    assert "corpus is empty" in run("corpus", "measure", "--corpus", folder).stderr

    added = answer("corpus", "add", code, "--corpus", folder)
    assert (added["added"], list(added["skipped"])) == (1, [str(code / "broken.c")])
    assert answer("corpus", "add", code, "--corpus", folder)["added"] == 0
    (code / "real.h").unlink()  # the corpus has its own copy
    assert answer("corpus", "measure", "--budget", 0, "--corpus", folder)["waiting"] == 1
    answer("corpus", "measure", "--variants", 8, "--corpus", folder)
    (first,) = Corpus(folder).records()
    answer("corpus", "generate", "--nests", 1, "--corpus", folder)
    status = answer("corpus", "measure", "--variants", 4, "--corpus", folder)

    assert (status["nests"], status["variants"], status["waiting"]) == (2, 12, 0)
    assert first in Corpus(folder).records()
    assert first.machine.compiler_version
    assert {row.status for row in first.rows} <= {"verified", "slower"}
    assert all(row.speedup > 0 for row in first.rows)


@pytest.mark.parametrize(
    ("content", "message"), [(b"junk", "damaged"), (lzma.compress(b'{"format": 2}\n'), "has format 2")]
)
def test_a_part_of_a_corpus_that_cannot_be_read_is_named(tmp_path, content, message):
    (tmp_path / "measured-0000-0.jsonl.xz").write_bytes(content)

    refused = run("corpus", "status", "--corpus", tmp_path)

    assert refused.returncode == 2
    assert "measured-0000-0.jsonl.xz: " in refused.stderr
    assert message in refused.stderr


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("corpus"))
    corpus.store(corpora.some_records(45))
    return corpus.folder


def test_both_rankers_are_trained_into_files(small, tmp_path):
    made = answer("model", "train", "--corpus", small, "-o", tmp_path / "own.npz")
    answer(
        "model",
        "train",
        "--corpus",
        small,
        "-o",
        tmp_path / "paper.npz",
        "--ranker",
        "looplearner",
        "--epochs",
        2,
    )

    model, loop = learned.read((tmp_path / "own.npz").read_bytes()), loops_of(Corpus(small).records())[0]
    assert model.version == made["version"]
    assert loop.speedups[model.scores(loop.inputs).argmax()] > 0.6 * loop.speedups.max()
    assert (
        str(looplearner.read((tmp_path / "paper.npz").read_bytes()).design) == "fasttext, compact, densenet"
    )
    refused = run("model", "train", "--corpus", tmp_path, "-o", tmp_path / "none.npz")
    assert (refused.returncode, (tmp_path / "none.npz").exists()) == (2, False)
    assert "needs 20 measured nests" in refused.stderr


def test_an_evaluation_has_the_papers_tables_for_every_design(small, capsys):
    from loopwright.cli.model_report import show_evaluation

    found = answer("model", "evaluate", "--corpus", small, "--epochs", 1)
    show_evaluation(found)

    whole, tables = found["rankers"]["all"]["rankers"], found["paper"]["rankers"]
    assert (
        found["training"]["families"] + found["held_out"]["families"]
        == count(loops_of(Corpus(small).records()))["families"]
    )
    assert (
        whole["exhaustive"]["first"]
        == 1
        > whole["mean of both (the default)"]["first"]
        > whole["random"]["first"]
    )
    assert {"random", "analytic", "exhaustive", *map(str, DESIGNS)} <= tables.keys()
    assert tables["exhaustive"]["table3"]["accuracy"] == 1
    assert all(own["table6"]["unrolling"]["loops"] and len(own["thresholds"]) > 5 for own in tables.values())
    assert "Table 6" in capsys.readouterr().out
