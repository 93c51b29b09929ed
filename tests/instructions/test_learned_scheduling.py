"""The simulator, the searches, the learners and their files."""

import io
import itertools
import json
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pytest
from assembly_rig import A53, ATOM, BOTH, RUNNER, machine, read
from forked import run_command
from mutating import chances, mutated
from threadpoolctl import threadpool_limits

from loopwright.errors import InputError
from loopwright.instructions import features
from loopwright.instructions.compiling import compile_to_assembly
from loopwright.instructions.dependences import is_legal, random_order
from loopwright.instructions.models import Model, read_model, shipped_model
from loopwright.instructions.problem import Partial
from loopwright.instructions.reordering import region, reorder
from loopwright.instructions.schedulers import CriticalPath, schedule
from loopwright.training.corpus import Corpus
from loopwright.training.entry import Entry
from loopwright.training.instructions import evaluation
from loopwright.training.instructions.collecting import Profile, profiles
from loopwright.training.instructions.dataset import samples
from loopwright.training.instructions.drivers import driver
from loopwright.training.instructions.examples import count_cells, examples
from loopwright.training.instructions.learners import LEARNERS, learn
from loopwright.training.instructions.programs import Nest
from loopwright.training.instructions.search import SMALL, Exhaustive, beam_search
from loopwright.training.record import Record

pytestmark = pytest.mark.xdist_group("instructions")  # so that only one process makes the samples
SCALE = Entry(
    "scale",
    "scaling",
    "void scale(int n, double *a, double *b) {\n"
    "  for (int i = 1; i < n; i++) a[i] = a[i - 1] * 0.5 + b[i] * b[i - 1];\n}\n",
    "scale",
    args={"n": 1000},
)


@cache
def compiled_samples(processor):
    text = compile_to_assembly(Path(__file__).with_name("mixed.c"), processor, RUNNER, None, "-O3").decode(
        "latin-1"
    )
    return samples([Profile("gcc", text, [0], [1])], machine(processor), RUNNER)


@cache
def made_up_samples(seed, count):
    chance = Random(seed)
    shapes = (
        "ldr d{}, [x{}]",
        "fmul d{}, d{}, d{}",
        "add x{}, x{}, x{}",
        "mul x{}, x{}, x{}",
        "fmov d{}, x{}",
    )
    lines = []
    for at in range(count):
        chosen = chance.choices(shapes, k=chance.randrange(4, 8) if at % 10 else 20)
        lines += [f"l{at}:", *(shape.format(*chance.choices(range(6), k=3)) for shape in chosen)]
    return samples([Profile("gcc", "\n".join(lines), [0], [1])], machine(A53), RUNNER)


@cache
def taught():
    return [examples(made_up_samples(0, 250), Random(0))]


@BOTH
def test_the_simulator_agrees_with_llvm_mca_on_random_orders(processor):
    chance = Random(0)
    orders = [(each, random_order(each.problem.before, chance)) for each in compiled_samples(processor) * 3]

    judged = machine(processor).mca.cycles([region(each.block, order) for each, order in orders])

    errors = [each.problem.cycles(order) / mca - 1 for (each, order), mca in zip(orders, judged, strict=True)]
    assert len(errors) > 100
    assert errors.count(0) > 0.9 * len(errors)
    assert np.abs(errors).mean() < 0.01


def test_exhaustive_search_finds_the_best_of_all_permutations():
    problems = [each.problem for each in made_up_samples(1, 100) if each.problem.size <= 6]

    assert len(problems) > 40
    for problem in problems:
        legal = (
            each for each in itertools.permutations(range(problem.size)) if is_legal(each, problem.before)
        )
        order = Exhaustive(problem).order()
        assert is_legal(order, problem.before)
        assert problem.cycles(order) == min(map(problem.cycles, legal))


def test_beam_search_beats_the_list_scheduler_on_long_blocks():
    problems = [each.problem for each in made_up_samples(1, 100) if each.problem.size > SMALL]
    found = [(each, beam_search(each), schedule(each, CriticalPath())) for each in problems]

    assert all(is_legal(beam, each.before) for each, beam, _ in found)
    assert sum(each.cycles(path) - each.cycles(beam) for each, beam, path in found) > 0


def test_the_five_features_of_a_small_block():
    (block,) = machine(A53).study(read("add x1, x0, 1\nadd x2, x1, 1\nadd x3, x3, 1\n", A53).blocks)
    partial = Partial(machine(A53).problem(block))
    classes = [1, 1, 1]
    first, _ = features.paper(partial, [0, 2], classes)
    partial.take(0)

    waiting, free = features.paper(partial, [1, 2], classes)

    assert first[1] > waiting[1] == free[1]  # the critical paths
    assert (waiting[2], free[2]) == (False, True)  # dual issue
    assert waiting[3] > free[3] == 0  # the delays
    assert np.unravel_index(features.cell(1, free, waiting), features.SHAPE) == (1, 1, 1, 1, 0, 2)


def test_each_triple_has_its_counter_example():
    _, positive, negative = count_cells(taught())

    mirrored = negative.reshape(features.SHAPE).transpose(0, 2, 1, 3, 4, 5)[..., ::-1, ::-1, ::-1]
    assert positive.sum() == len(taught()[0].triples) > 500
    assert (positive == mirrored.ravel()).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner_chooses_well_in_blocks_that_it_has_not_seen(learner):
    with threadpool_limits(1):
        stored = Model(learner, A53.name, learn(learner, taught())).packed()
    preferences = {learner: read_model(stored, "model.npz").preference}

    rows = evaluation.table([evaluation.judge(made_up_samples(1, 100), preferences, machine(A53).mca)])

    assert rows[learner].optimal_choices > 0.9 > rows["random"].optimal_choices
    assert rows[learner].ratios["all"].mean < 0.95
    assert rows["search"].optimal_choices == 1


@pytest.mark.parametrize(("name", "processor"), [("cortex-a53", A53), ("atom", ATOM), ("general", A53)])
def test_a_shipped_model_beats_the_compilers_order(name, processor):
    model = shipped_model(name)

    judged = evaluation.judge(compiled_samples(processor), {name: model.preference}, machine(processor).mca)

    assert model.cpu == name
    assert judged[name]["all"] < judged["compiler"]["all"]


def test_a_model_of_one_cpus_classes_is_refused_for_another():
    model = Model("table", A53.name, learn("table", taught()))

    with pytest.raises(InputError, match="classes of cortex-a53, not those of atom"):
        reorder(b"nop\n", "atom", RUNNER, model=model)


def test_a_model_that_is_misshapen_or_of_another_version_is_refused():
    arrays = dict(np.load(io.BytesIO(shipped_model("atom").packed())))
    header = json.loads(arrays["header"].tobytes())
    for change, message in (
        ({"header": np.frombuffer(json.dumps(header | {"format": 2}).encode(), np.uint8)}, "has format 2"),
        (
            {"header": np.frombuffer(json.dumps(header | {"features": 0}).encode(), np.uint8)},
            "has features 0",
        ),
        ({"first": arrays["first"][1:]}, "misshapen"),
        ({"output": arrays["output"] * np.nan}, "not finite"),
        ({"output": arrays["output"].astype(object)}, "not a scheduling model"),
    ):
        np.savez(file := io.BytesIO(), **arrays | change)
        with pytest.raises(InputError, match=message):
            read_model(file.getvalue(), "model.npz")


def test_a_damaged_model_is_refused_or_is_the_same_model():
    content, refused = (model := shipped_model("atom")).packed(), 0
    for chance in chances(300):
        try:
            found = read_model(bytes(mutated(content, chance, range(256))), "model.npz")
        except InputError:
            refused += 1
        else:
            assert (found.preference.first == model.preference.first).all()

    assert refused > 200


def test_the_interval_is_students():
    ratio = evaluation.geometric([1, 2, 4])

    half = 4.303 * np.log(2) / np.sqrt(3)
    assert (ratio.mean, ratio.low, ratio.high) == pytest.approx((2, 2 / np.exp(half), 2 * np.exp(half)), 1e-3)


@BOTH
def test_blocks_are_counted_in_a_real_run(processor):
    found = list(profiles(Nest(driver(SCALE), [SCALE.source]), processor, RUNNER))

    assert [each.compiler for each in found] == ["gcc", "clang"]
    for profile in found:  # however the loop is unrolled, it stores 999 times
        ran = samples([profile], machine(processor), RUNNER)
        stores = [(each.access, sample.executions) for sample in ran for each in sample.block.instructions]
        assert sum(count * access.size // 8 for access, count in stores if access and access.stores) == 999


def test_training_resumes_and_gives_a_model_that_reorder_takes(tmp_path):
    Corpus(tmp_path / "corpus").store([Record(SCALE, seconds=1e-6)])
    (tmp_path / "scale.c").write_text(SCALE.source)
    command = ("scheduler", "train", "corpus", "--cpu", "cortex-a53", "--programs", "1", "--work", "work")

    def run(*arguments, status=0):
        done = run_command(*arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done

    assert "compiling" in run(*command, "--learner", "table", "-o", "first.npz").stderr
    assert "compiling" not in run(*command, "--learner", "table", "-o", "second.npz").stderr
    first, second = (read_model((tmp_path / name).read_bytes(), name) for name in ("first.npz", "second.npz"))
    assert (first.preference.prefers == second.preference.prefers).all()
    assert (
        "blocks reordered" in run("reorder", "scale.c", "--cpu", "cortex-a53", "--model", "first.npz").stdout
    )

    (kept,) = (tmp_path / "work").glob("*/examples-*/*")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert "it is damaged" in run(*command, "-o", "third.npz", status=2).stderr
    assert "choose from table" in run(*command, "--learner", "guess", "-o", "third.npz", status=2).stderr
