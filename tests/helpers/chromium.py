"""The headless browser, with nothing that would call out from this machine."""

import shutil

_FLAGS = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync
"""


def launch(playwright):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium; `make setup` does"
    return playwright.chromium.launch(executable_path=program, args=_FLAGS.split())
