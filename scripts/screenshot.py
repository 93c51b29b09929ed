"""Retakes docs/job.png: a real server tunes one of the form's examples, and Chromium shows the job's page."""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "helpers"))

from chromium import launch  # noqa: E402
from live_server import Server  # noqa: E402
from PIL import Image  # noqa: E402
from playwright.sync_api import sync_playwright  # noqa: E402

from loopwright.api.pages import samples  # noqa: E402

WIDTH, SCALE = 1100, 1.5
MARGIN = 12  # below the last card in view


def photographed(url: str) -> bytes:
    """Down to the end of the first loop's card."""
    with sync_playwright() as playwright:
        tab = launch(playwright).new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=SCALE)
        tab.goto(url)
        card = tab.locator("#results .card").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": card["y"] + card["height"] + MARGIN}
        return tab.screenshot(full_page=True, clip=clip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--example", choices=samples.TITLES, default="product")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "docs" / "job.png")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = Server(Path(folder, "home"), "real")
        stack.callback(server.kill)
        source, name = samples.source_of(options.example), f"{options.example}.c"
        job = server.ended(server.submit(source=source, name=name))
        if not job["patch"]:
            sys.exit(f"the job is {job['state']} with no patch: {job['error']}")
        picture = Image.open(io.BytesIO(photographed(f"{server.url}/jobs/{job['id']}")))
    # With a palette, the file is a third of the size.
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(options.output, optimize=True)
    size = options.output.stat().st_size
    print(f"{options.output}: {size / 1000:.0f} KB, of a {job['speedup']:.2f}x speedup")


if __name__ == "__main__":
    main()
