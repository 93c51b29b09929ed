"""A port of a loop whose temporary or scratch array outlives it leaves that variable as the original does."""

import json
from dataclasses import replace
from functools import partial

import pytest
from kernels_of import request_of
from mpi_programs import on, succeed
from support import output_of

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.gpu.space import Space
from loopwright.backends.hls import designs as hls
from loopwright.backends.host.call import call_site
from loopwright.backends.mpi import designs as mpi
from loopwright.backends.verilog import designs as verilog
from loopwright.measure.platforms.verilog import Verilog
from loopwright.sandbox import Runner
from loopwright.tuning.candidates.ports.regions import bindings
from loopwright.tuning.load_source import open_request
from loopwright.tuning.tasks import tasks_of

ROWS, COLUMNS = "for (int i = 0; i < n; i++)", "for (int j = 0; j < m; j++)"
BODIES = [
    f"{ROWS} {COLUMNS} {{ g = a[i][j] * 3; b[i][j] = g + (g >> 1); }}",
    f"{ROWS} {{ t = 0; {COLUMNS} t += a[i][j]; b[i][0] = t; }}",
    f"{ROWS} {{ {COLUMNS} row[j] = a[i][j] + i; {COLUMNS} b[i][j] = row[m - 1 - j]; }}",
    "for (int i = n - 1; i >= 0; i -= 2) { g = a[i][1] + 1; t += g * g; }",
    f"""{ROWS} {{ for (int k = 0; k < 40; k++) row[k] = 0;
        {COLUMNS} row[a[i][j] / 3]++;
        b[i][0] = row[a[i][0] / 3]; }}""",
]
MAIN = """
int main(void) {
    static int a[40][40], b[40][40];
    static const int sizes[][2] = {{40, 33}, {0, 9}, {9, 0}, {1, 1}, {23, 40}};
    int (*const kernels[])(int, int, int (*)[40], int (*)[40]) = {KERNELS};
    for (int at = 0; at < 1600; at++) a[at / 40][at % 40] = at * 37 % 101;
    for (unsigned k = 0; k < sizeof kernels / sizeof *kernels; k++)
        for (int s = 0; s < 5; s++) {
            unsigned digest = (unsigned)kernels[k](sizes[s][0], sizes[s][1], a, b);
            for (int at = 0; at < 1600; at++) digest = digest * 31 + b[at / 40][at % 40] + row[at % 40];
            if (s == 0 || s == 4) g += fallbacks;
            fallbacks = 0;
            printf("%d %u\\n", g, digest);
        }
}
"""
TRANSLATORS = {
    "mpi": partial(mpi.designs, ranks=3),
    "opencl": Space("opencl", processor=True).designs,
    "hls": hls.designs,
    "verilog": verilog.designs,
}


def source_of(bodies):
    """A port that leaves one of the two large calls to the original changes what is printed."""
    functions = (
        f"int kernel{at}(int n, int m, int (*a)[40], int (*b)[40]) {{ int t = 5; {body} return t; }}\n"
        for at, body in enumerate(bodies)
    )
    main = MAIN.replace("KERNELS", ", ".join(f"kernel{at}" for at in range(len(bodies))))
    return f"#include <stdio.h>\nint g = 7, row[40], fallbacks;\n{''.join(functions)}{main}"


@pytest.mark.parametrize("platform", TRANSLATORS)
def test_a_port_keeps_the_last_iterations_values(tmp_path, platform):
    source = source_of(BODIES)
    request = request_of(source, to=platform)
    opened = open_request(request, Runner())
    calls, designs = [], []
    for task in tasks_of([each for each in opened.found if each.function != "main"], request)[0]:
        binding = next(bindings(task, f"{task.found.function}_port", platform == "opencl"))
        assert binding.kernel.steps.startswith("privatise(i")
        sizes = dict.fromkeys(binding.kernel.scalars, 40)
        designs.append(next(iter(TRANSLATORS[platform](binding.kernel, sizes))))
        call = call_site(binding)
        calls.append(replace(call, text=call.text.replace("(!ported) {", "(!ported) { fallbacks++;")))
    files = {name: text for design in designs for name, text in design.files.items()}
    files["main.c"] = apply_rewrites(opened.program.source, calls).decode()
    files |= {f"{n[:-3]}_source.h": json.dumps(text) for n, text in files.items() if n.endswith(".cl")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    sources = [name for name in files if name.endswith(".c") and not name.endswith("_bench.c")]
    if platform == "verilog":
        objects = " ".join(dict.fromkeys(each for design in designs for each in design.objects))
        rules = Verilog(Runner(), 1).rules(designs)
        (tmp_path / "Makefile").write_text(f"a.out: main.o {objects}\n\t$(CC) $^\n{rules}")
    build = {"mpi": ["mpicc.mpich"], "opencl": ["cc", "-Wl,--no-as-needed", "-lOpenCL"], "hls": ["cc"]}
    succeed([*build[platform], *sources, "-lm"] if platform in build else ["make"], tmp_path)

    command = on(3, "./a.out") if platform == "mpi" else ["./a.out"]
    assert files["main.c"].count("fallbacks++") == len(BODIES)
    assert succeed(command, tmp_path, POCL_CACHE_DIR=str(tmp_path / "cache")) == output_of(source, tmp_path)
