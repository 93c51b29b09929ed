"""Compares text with a file that holds what is expected.

`UPDATE_GOLDENS=1` rewrites the files. Read their diff before you accept it.
"""

import difflib
import os

import pytest


def assert_matches_golden(found, golden):
    if os.environ.get("UPDATE_GOLDENS"):
        golden.parent.mkdir(parents=True, exist_ok=True)
        golden.write_text(found, encoding="utf-8")
    expected = golden.read_text(encoding="utf-8") if golden.exists() else ""
    if found != expected:
        diff = difflib.unified_diff(expected.splitlines(True), found.splitlines(True), golden.name, "found")
        pytest.fail(f"{''.join(diff)}\nUPDATE_GOLDENS=1 accepts this change.", pytrace=False)
