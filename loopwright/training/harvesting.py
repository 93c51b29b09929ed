"""Takes the nests of a user's files into a corpus."""

import hashlib
from collections.abc import Iterator, Mapping

from loopwright.sandbox import Runner
from loopwright.training.entry import Entry
from loopwright.tuning.load_source import open_request
from loopwright.tuning.request import Options, Request
from loopwright.tuning.tasks import tasks_of


def harvest(
    request: Request, runner: Runner, path: str, headers: Mapping[str, bytes], options: Options
) -> Iterator[Entry]:
    """Yields the nests that can be timed by themselves, as one family, since a file's loops tend to be alike.

    `path`, `headers` and `options` make the file self-contained.
    """
    tasks, _ = tasks_of(open_request(request, runner).found, request)
    files = {name: content.decode("latin-1") for name, content in headers.items()}
    digest = hashlib.sha256(request.source + f"\0{options.cc}\0{options.cflags}".encode()).hexdigest()[:8]
    for found in {task.found.line: task.found for task in tasks if not task.parts}.values():
        about = request.name, request.source.decode("latin-1"), found.function, found.line, path, files
        yield Entry(f"{request.name}:{found.line}-{digest}", *about, cc=options.cc, cflags=options.cflags)
