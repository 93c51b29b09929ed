"""A recorded machine is this one, altered, so that an answer for it can be told from one for this."""

import json
from dataclasses import replace

import pytest
from support import request

from loopwright.errors import InputError
from loopwright.measure import hardware
from loopwright.measure.machine import Machine, predefined_macros, survey, timing_noise
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

BRANCHES = """\
#ifdef __NEWEST_EXTENSION__
void newest(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
#endif
#ifdef __AVX512F__
void wide(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
#else
void narrow(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
#endif
"""


@pytest.fixture(scope="module")
def here():
    return survey(Runner())


def with_compiler(machine, name, **changes):
    return replace(
        machine, compilers={**machine.compilers, name: replace(machine.compilers[name], **changes)}
    )


def like(machine, cc, march, tmp_path):
    """With another processor, which also has an extension that no compiler here knows."""
    macros = predefined_macros([cc, f"-march={march}"], Runner(), tmp_path)
    if macros is None:
        pytest.skip("these processors are x86-64")
    native = (f"-march={march}", "-mnewest-extension")
    macros["__NEWEST_EXTENSION__"] = "1"
    other = with_compiler(machine, cc, march=march, native=native, native_macros=macros)
    return replace(other, cpu="Other", caches=(48 << 10, 2 << 20))


def answer(machine, **options):
    asked = replace(request(BRANCHES, mode="static", **options), machine=machine)
    result = tune(asked, Runner(), Observer())
    return [loop.function for loop in result.loops], result.machine


def test_a_survey_survives_json_and_spells_out_native(here, tmp_path):
    assert Machine.from_json(json.loads(json.dumps(here.to_json()))) == here
    assert here.differences(survey(Runner())) == []
    assert (here.compilers["gcc"].family, here.compilers["clang"].family) == ("gcc", "clang")
    for name in ("gcc", "clang"):
        installed = here.compilers[name]
        assert not any("native" in flag for flag in installed.native)
        assert predefined_macros([name, *installed.native], Runner(), tmp_path) == installed.predefined(
            native=True
        )


def test_differences_name_both_sides(here):
    other = replace(with_compiler(here, "gcc", version="1.0.0"), cpu="Other", devices=("gpu: Some",))
    other = with_compiler(
        other, "clang", native_macros={**here.compilers["clang"].native_macros, "__X__": "1"}
    )
    found = other.differences(here)
    assert f"CPU: Other, not {here.cpu}" in found
    assert "clang: these predefined macros differ: __X__" in found
    assert [line.partition(":")[0] for line in found] == ["CPU", "devices", "gcc", "clang"]


def test_timing_noise_is_a_share():
    assert 0 < timing_noise(Runner()) < 100


def test_a_device_counts_only_with_its_node(tmp_path):
    files = {
        "proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t Card A\nDevice Minor: \t 0\n",
        "proc/driver/nvidia/gpus/0000:02:00.0/information": "Model: \t Card B\nDevice Minor: \t 1\n",
        "dev/nvidia1": "",
        "sys/class/drm/renderD128/device/vendor": "0x10ee\n",
        "sys/class/drm/renderD128/device/device": "0x5005\n",
        "dev/dri/renderD128": "",
        "sys/class/drm/renderD129/device/vendor": "0x1002\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hardware.devices(tmp_path) == ("fpga: Xilinx 0x5005", "gpu: Card B")


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_a_static_job_reads_the_file_as_the_target_would(here, cc, tmp_path):
    wide = like(here, cc, "skylake-avx512", tmp_path)
    functions, target = answer(wide, cc=cc)
    assert functions == ["newest", "wide"]
    assert (target.cpu, target.caches, target.march) == ("Other", (48 << 10, 2 << 20), "skylake-avx512")
    assert (target.flags, target.vector_bytes) == ("-O3 -march=native", 32)
    for bits in (128, 512):
        preferring = f"-march=native -mprefer-vector-width={bits}"
        assert answer(wide, cc=cc, cflags=preferring)[1].vector_bytes == bits // 8
    assert answer(wide, cc=cc, cflags="-O3")[0] == ["narrow"]
    assert answer(wide, cc=cc, cflags="-mno-avx512f -march=native")[0] == ["newest", "narrow"]
    functions, target = answer(like(here, cc, "nehalem", tmp_path), cc=cc)
    assert (functions, target.vector_bytes) == (["newest", "narrow"], 16)


def test_a_processor_that_the_compiler_here_does_not_know_keeps_its_macros(here, tmp_path):
    wide = like(here, "gcc", "skylake-avx512", tmp_path)
    functions, target = answer(
        with_compiler(wide, "gcc", march="future", native=("-march=future",)), cc="gcc"
    )
    assert (functions, target.march) == (["newest", "wide"], "future")


def test_what_cannot_be_imitated_is_refused(here):
    with pytest.raises(InputError, match="a static answer for s390x needs its system headers"):
        answer(replace(here, arch="s390x"))
    with pytest.raises(InputError, match=r"the target has no compiler 'gcc-3'; it has cc, "):
        answer(here, cc="gcc-3")
