"""What Loopwright makes of a C file, as text. No other file of these tests imports Loopwright.

Nothing here depends on a clock, a learned model or the machine's processor, and gcc only reads the
file. `python tests/goldens/sample_report.py FILE` prints a report with no text replaced by its digest.
"""

import difflib
import hashlib
import sys
import textwrap
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

from loopwright.analysis.kernels import operations
from loopwright.analysis.nests import find_nests
from loopwright.analysis.reductions import common_operator
from loopwright.analysis.sets import TooHard
from loopwright.backends.c.fallbacks import without_fallbacks
from loopwright.backends.c.rewrite import render
from loopwright.backends.gpu.space import Space as GpuSpace
from loopwright.backends.hls.designs import designs as hls_designs
from loopwright.backends.host.call import call_site
from loopwright.backends.mpi.designs import designs as mpi_designs
from loopwright.backends.verilog.designs import designs as verilog_designs
from loopwright.ir import tree
from loopwright.ir.refusal import Refusal
from loopwright.libraries.formulas import Unknown
from loopwright.libraries.matching.summaries import effects
from loopwright.libraries.printing import Writer, name_supply
from loopwright.measure.inputs.sizes import Sizes
from loopwright.measure.target import Target
from loopwright.model import features
from loopwright.sandbox import Runner
from loopwright.search.adjacent_nests import fusion_seeds
from loopwright.search.space import Space
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.registry import applicable, rules
from loopwright.transform.schedule import STEPS, Schedule
from loopwright.tuning.adjacent_nests import find_fusible_runs
from loopwright.tuning.candidates.ports.openmp import check_threadable
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.explain import explain
from loopwright.tuning.load_source import open_request
from loopwright.tuning.request import Options, Request
from loopwright.tuning.tasks import TuningTask

STEP_KINDS = frozenset({*STEPS, *rules()})
FLAGS = "-O3 -fsigned-char"  # with no -march, vectors have 16 bytes on every machine
TARGET = Target("fixed", "x86_64", 4, (32 << 10, 1 << 20, 16 << 20), 16, "gcc", "12.2.0", FLAGS, "x86-64")
SCALE, PORT_SIZE, RANKS = 256, 64, 4
TRANSLATORS = {
    "mpi": partial(mpi_designs, ranks=RANKS),
    "opencl": GpuSpace("opencl", processor=True).designs,
    "cuda": GpuSpace("cuda", processor=False).designs,
    "hls": hls_designs,
    "verilog": verilog_designs,
}
GPUS = ("opencl", "cuda")
EVERYTHING = ("patches", "rules", "openmp", *TRANSLATORS)
_DRIVER = Path(__file__).parent.parent / "cases" / "kernels"
_SCHEDULES = 2  # for each nest, beside its OpenMP schedule
_SHORT_PATCH, _SHORT_RULE = 40, 12  # lines


def report(path, whole=(), schedules=(), reassociate=False, analysis_only=False):
    """`whole` names the parts of EVERYTHING whose long texts are given in place of their digests.

    Each of `schedules` is applied to the nests that have the last loop that its first step names.
    """
    folders = (str(_DRIVER), str(path.parent / "include"))
    options = Options(cc="gcc", cflags=FLAGS, include_dirs=folders, reassociate=reassociate)
    request, runner = Request(path.read_bytes(), path.name, path.parent, path.parent, options), Runner()
    opened = open_request(request, runner)
    nests, lines = opened.found, []
    # Beside other loops, those of `main` only set inputs up and print results.
    kernels = [] if analysis_only else [each for each in nests if each.function != "main"] or nests
    for_gpus = _read_for_gpus(opened.program, kernels, reassociate)
    for found, explanation in zip(nests, explain(request, runner), strict=True):
        lines += ["", f"== {found.function}, line {found.line}, loop {found.label}", *_explained(explanation)]
        if found.nest:
            lines += [*_accesses(found.nest), *_formula(found.nest)]
        if any(found is each for each in kernels):
            if found.nest:
                turn = zlib.crc32(f"{path.name} {found.function} {found.label}".encode())
                lines += _patches(found, options, turn, schedules, whole)
            lines += _ports(found, for_gpus.get((found.function, found.label), found), options, whole)
    for run in find_fusible_runs(kernels):
        space = Space(run.nest, "default")
        lines += ["", f"== {run.found.function}, line {run.found.line}, {len(run.parts)} adjacent nests"]
        for steps in islice(fusion_seeds(space.outcome), 1):
            lines += _patch(space, Schedule(steps), _featurizer(run.nest), "patches" in whole)
    for function, loops in {each.function: each.loops for each in kernels if each.loops}.items():
        if rewrites := list(_rules(loops, request.source, "rules" in whole)):
            lines += ["", f"== {function}, rules", *rewrites]
    return "\n".join([path.name, *lines, ""])


def _read_for_gpus(program, kernels, reassociate):
    """The front end accepts more for a GPU's kernel than for a patch."""
    names = dict.fromkeys(each.function for each in kernels)
    functions = [function for name in names for function in program.functions(name)]
    nests = without_fallbacks(list(find_nests(program, functions, None, reassociate, True)))
    return {(each.function, each.label): each for each in nests}


def _rules(loops, source, whole):
    """The first use of each rule that applies, as the lines that it removes and adds."""
    code, old = Code(loops), source.decode().splitlines()
    for kind in rules().values():
        for rule, new in islice(applicable(code, kind), 1):
            diff = islice(difflib.unified_diff(old, new.decode().splitlines(), n=0, lineterm=""), 2, None)
            changed = [line for line in diff if not line.startswith("@@")]
            text = "\n".join(changed)
            yield f"-- rule: {rule}"
            yield _quoted(text) if whole or len(changed) <= _SHORT_RULE else f"patch: {_digest(text)}"


def _refused(refusal):
    return f"refused at line {refusal.line}: {refusal.reason}" + (
        f" [{refusal.remedy}]" if refusal.remedy else ""
    )


def _explained(explanation):
    for loop in explanation.loops:
        kind = "parallel" if loop.parallel else "carries a dependence" if loop.affine else "not affine"
        yield f"loop: {'  ' * loop.depth}{loop.label} (line {loop.line}) {kind}"
    directions = defaultdict(list)
    for each in explanation.dependences:
        kind = each.kind if each.proven else f"possible {each.kind}"
        key = f"{kind} {each.source} -> {each.sink} in ({','.join(each.loops)})"
        directions[key].append(f"({','.join(each.direction)})")
    yield from sorted(f"dependence: {key}: {' '.join(sorted(own))}" for key, own in directions.items())
    yield from (f"guard: {guard}" for guard in explanation.guards)
    if explanation.legal:
        yield f"legal: {' | '.join(explanation.legal)}"
    yield from map(_refused, explanation.refusals)
    if explanation.abstraction:
        yield "abstraction: " + ", ".join(f"{name} {n}" for name, n in explanation.abstraction.items() if n)


def _accesses(nest):
    for verb, writes in (("reads", False), ("writes", True)):
        texts = {
            each.text
            + ("" if each.exact else " (inexact)")
            + (" (reduction)" if common_operator([each]) else "")
            for each in tree.accesses(nest.body)
            if each.writes == writes
        }
        if texts:
            yield f"{verb}: {'; '.join(sorted(texts))}"


def _formula(nest):
    """What libraries' functions are matched against, printed as C."""
    with suppress(Refusal, TooHard, Unknown):
        kernel = operations(nest)
        for effect in effects(kernel.body, kernel.locals):
            writer = Writer(
                effect.array.type.element, lambda symbol: symbol.name, name_supply(nest.site.taken)
            )
            writer.stores([effect])
            yield "formula: " + " ".join(line.strip() for line in writer.lines)


def _featurizer(nest):
    return features.Featurizer(nest, Sizes(nest, {}).at(SCALE), TARGET)


def _patches(found, options, turn, asked, whole):
    """A nest takes one of its starting schedules and one of its moves. `turn` decides which kinds."""
    space, featurizer = Space(found.nest, "default"), _featurizer(found.nest)
    yield f"setting: {_features(features.SETTING, featurizer.setting)}"
    yield f"features: {_features(features.NAMES, featurizer.original)}"
    starts = list(space.seeds().values())
    moves = [space.children(Schedule(), stage) for stage in space.stages]
    chosen = [*islice(_firsts(starts, turn), 1)]
    chosen += islice((each for each in _firsts(moves, turn) if each not in chosen), _SCHEDULES - len(chosen))
    labels = set(tree.labels(found.nest.body))
    for schedule in chosen:
        yield from _patch(space, schedule, featurizer, "patches" in whole)
    for schedule in map(Schedule.parse, asked):
        if schedule.steps[0].names[-1] in labels:
            yield from _patch(space, schedule, featurizer, whole=True)
    try:
        check_threadable(TuningTask.of(found, found.nest, options))
    except Refusal as refusal:
        yield f"-- openmp: {_refused(refusal)}"
    else:
        threaded = space.threaded(Schedule())
        if threaded.steps:
            yield from _patch(space, threaded, featurizer, "openmp" in whole, "openmp", short=0)
        else:
            yield "-- openmp: only after other steps"


def _firsts(streams, turn):
    at = turn % len(streams)
    return (first for stream in (*streams[at:], *streams[:at]) for first in islice(stream, 1))


def _patch(space, schedule, featurizer, whole, title="schedule", short=_SHORT_PATCH):
    yield f"-- {title}: {schedule}"
    try:
        nest = space.nest(schedule)
        text = nest.site.indent + render(nest).in_file()
    except Refusal as refusal:
        yield _refused(refusal)
        return
    yield f"features changed: {_features(features.NAMES, featurizer.of(schedule, nest), featurizer.original)}"
    yield _quoted(text) if whole or text.count("\n") < short else f"patch: {_digest(text)}"


def _features(names, vector, base=None):
    """In hundredths, as they are stored. Those that equal `base`, or else zero, are left out."""
    old = features.packed(base) if base else [0] * len(names)
    rows = zip(names, features.packed(vector), old, strict=True)
    return " ".join(f"{name.replace(' ', '_')}={value}" for name, value, before in rows if value != before)


def _ports(found, for_gpu, options, whole):
    @cache
    def forms(gpu):
        own = for_gpu if gpu else found
        return list(bindings(TuningTask.of(own, own.nest, options), "lw_kernel", gpu)) if own.nest else []

    calls, refusals = set(), defaultdict(list)
    for platform, translator in TRANSLATORS.items():
        try:
            binding, design = _first_design(translator, forms(platform in GPUS))
        except Refusal as refusal:
            refusals[_refused(refusal)].append(platform)
            continue
        if design is None:
            continue
        yield f"-- {platform}: {'; '.join(filter(None, (design.kernel.steps, design.schedule)))}"
        files = {name: text for name, text in design.files.items() if name.startswith("lw_kernel")}
        if (call := call_site(binding).text) not in calls:
            calls.add(call)
            files["call"] = call
        if platform in whole:
            yield from (f"{name}:\n{_quoted(text)}" for name, text in sorted(files.items()))
        else:
            yield "; ".join(
                f"{name.removeprefix('lw_kernel')} {_digest(text)}" for name, text in sorted(files.items())
            )
    yield from (f"-- {', '.join(platforms)}: {refusal}" for refusal, platforms in refusals.items())


def _first_design(translator, forms):
    """With the form of the nest that it was made from. Raises the refusal of the last form."""
    for binding in forms:
        sizes = {symbol: PORT_SIZE for symbol in binding.kernel.scalars if symbol.type.kind == "int"}
        try:
            return binding, next(iter(translator(binding.kernel, sizes)))
        except Refusal:
            if binding is forms[-1]:
                raise
    return None, None


def _quoted(text):
    return textwrap.indent(textwrap.dedent(text).rstrip(), "  ")


def _digest(text):
    return f"{len(text.splitlines())} lines #{hashlib.sha256(text.encode()).hexdigest()[:8]}"


if __name__ == "__main__":
    print(report(Path(sys.argv[1]).resolve(), whole=EVERYTHING), end="")
