"""The default flags on an Arm machine, where clang 14 refuses -march=native."""

import os
import platform

import pytest
from support import parse_nest

from loopwright.frontend.source.command_line import for_this_machine
from loopwright.measure.machine import predefined_macros
from loopwright.sandbox import Runner


@pytest.fixture(autouse=True)
def _on_arm(tmp_path, monkeypatch):
    """`cc` is the real clang, building for Arm. Versions after 14 are made to refuse the flag as 14 does."""
    (tmp_path / "clang-arm").write_text(
        '#!/bin/sh\ncase "$*" in *-march=native*) exit 1;; esac\nexec clang --target=aarch64-linux-gnu "$@"\n'
    )
    (tmp_path / "clang-arm").chmod(0o755)
    (tmp_path / "cc").symlink_to("clang-arm")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")


def test_a_file_is_read_with_the_default_flags():
    assert parse_nest("void f(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }").site.label == "i"


def test_the_machines_macros_can_be_asked_for(tmp_path):
    assert "__ARM_NEON" in predefined_macros(["cc", "-march=native"], Runner(), tmp_path)


def test_gcc_keeps_its_flag_and_a_named_processor_still_wins():
    flags = ["-mcpu=cortex-a72", "-march=native"]

    assert for_this_machine(["gcc"], flags) == flags
    assert for_this_machine(["cc"], flags) == ["-mcpu=native", "-mcpu=cortex-a72"]
