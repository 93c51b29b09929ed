"""The toolchains of ports, in a sandbox that has their grants."""

import shutil
import subprocess

import pytest

from loopwright.sandbox import Limits, toolchain_grants

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
static int block[100000];
int main(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    block[99999] = rank + 20;
    MPI_Allreduce(MPI_IN_PLACE, block, 100000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (!rank) printf("%d\n", block[99999]);
    MPI_Finalize();
}
"""
COUNTER = """
module counter(input clock, output reg [3:0] count);
    always @(posedge clock) count <= count + 1;
`ifndef SYNTHESIS
    initial $display("41");
`endif
endmodule
"""
SCRIPTS = {
    "mpiexec": "mpicc.mpich ranks.c -o ranks && mpiexec.mpich -n 2 ./ranks",
    "nextpnr-ice40": "iverilog counter.v -o counter && vvp counter && "
    "TMPDIR=. yosys -q -p 'synth_ice40 -json c.json' counter.v "
    "&& nextpnr-ice40 -q --hx1k --package tq144 --json c.json",
    "nvcc": "echo '__global__ void k(int *a) { *a = 1; }' > k.cu && nvcc -cubin k.cu && echo 41",
}


@pytest.mark.parametrize("program", SCRIPTS)
def test_it_runs(sandbox, folder, program):
    if program == "nvcc" and not shutil.which(program):
        pytest.skip("nvcc is not installed")
    (folder / "ranks.c").write_text(RANKS)
    (folder / "counter.v").write_text(COUNTER)
    (folder / "Makefile").write_text(f"all:\n\t@{SCRIPTS[program]}\n")
    (runner := sandbox(folder)).grant(toolchain_grants())

    outcome = runner.run(["make"], cwd=folder, limits=Limits(300))

    assert (outcome.status, outcome.stdout) == ("ok", b"41\n"), outcome.complaint()


def test_a_vendors_folder_is_found_but_a_users_stays_hidden(sandbox, folder, tmp_path, monkeypatch):
    scripts = {
        "tools/Vendor/HLS/1.0/bin/vitis_hls": f"cat {tmp_path}/tools/Vendor/Shared/part",
        "home/bin/bambu": "echo mine",
        "named/bin/yosys": "echo named",
    }
    for name, script in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "tools/Vendor/Shared").mkdir()
    (tmp_path / "tools/Vendor/Shared/part").write_text("a neighbour\n")
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/Vendor/HLS/1.0/bin:{tmp_path}/home/bin", prepend=":")
    runner = sandbox(folder)
    script = f"vitis_hls; yosys; bambu; cat {tmp_path}/home/bin/bambu; touch {tmp_path}/tools/Vendor/new"

    with pytest.raises(FileNotFoundError):
        runner.run(["vitis_hls"], cwd=folder, limits=Limits(60))
    runner.grant(toolchain_grants([tmp_path / "named"], root=tmp_path))

    assert runner.run(["vitis_hls"], cwd=folder, limits=Limits(60)).status == "ok"
    assert runner.run(["sh", "-c", script], cwd=folder, limits=Limits(60)).stdout == b"a neighbour\nnamed\n"
    assert not (tmp_path / "tools/Vendor/new").exists()


def test_a_driver_that_kubernetes_mounts_is_found_by_a_gpus_jobs(sandbox, folder, tmp_path):
    driver = tmp_path / "usr/local/nvidia"
    for each in (driver / "lib64", driver / "bin", tmp_path / "dev"):
        each.mkdir(parents=True)
    (tmp_path / "dev/nvidia0").touch()
    (tmp_path / "driver.c").write_text("int version(void) { return 41; }")
    (tmp_path / "smi.c").write_text(
        '#include <stdio.h>\nint version(void);\nint main(void) { printf("%d", version()); }'
    )
    script = f"""cc -shared -fPIC driver.c -o {driver}/lib64/libdriver.so
        cc smi.c -L{driver}/lib64 -ldriver -o {driver}/bin/driver-smi"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    (runner := sandbox(folder)).grant(toolchain_grants(root=tmp_path).with_gpus(tmp_path))

    outcome = runner.run(["driver-smi"], cwd=folder, limits=Limits(60))

    assert (outcome.status, outcome.stdout) == ("ok", b"41"), outcome.complaint()
