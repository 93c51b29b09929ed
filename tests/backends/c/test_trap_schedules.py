"""A trap that is set for particular steps names them, since a spread of variants may pass them by."""

import re

import pytest
from support import CASES, output_of, rewrite

NAMED = [
    pytest.param(path, schedules, id=path.stem)
    for path in sorted((CASES / "traps").glob("*.c"))
    if (schedules := re.findall(r"Also apply: (.*?) *\*/", path.read_text()))
]


@pytest.mark.parametrize(("path", "schedules"), NAMED)
def test_the_schedules_that_a_trap_names_print_what_it_prints(path, schedules, tmp_path):
    source = path.read_bytes()
    expected = output_of(source, tmp_path)

    assert expected
    for schedule in schedules:
        assert output_of(rewrite(source, schedule, function="kernel"), tmp_path) == expected, schedule
