"""The user's project in a private view, where their program is built, run and patched."""

import contextlib
import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.source.compile_commands import Compilation, by_relevance
from loopwright.measure.build.toolchain import BuildFailed
from loopwright.measure.check.transcripts import DIGEST, Transcript
from loopwright.measure.machine import compilers_on_path
from loopwright.measure.profile.launch import MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES, build_failure
from loopwright.measure.profile.project_folders import CMAKE_CACHE
from loopwright.sandbox import Limits, Outcome, Runner, View

_TEXT_BYTES = 4 << 20  # a larger file that the program writes is compared by its hash
# This script logs a compiler's command and runs it, with debugging information for the profiler.
_RECORDER = """\
#!/bin/sh
PATH={path}
printf '%s\\0' "$PWD" "$@" >"$(mktemp {log}/XXXXXXXX)"
for word do shift; [ "$word" = -s ] || set -- "$@" "$word"; done
exec "$@" -g $(cat {extra})
"""
_TOUCH_SOURCES = """find "$@" -name '*.c' -type f -exec touch -c {} + || true"""


class Project:
    def __init__(self, view: View, runner: Runner, run: str, threads: int) -> None:
        self.view, self._runner, self._threads, scratch = view, runner, threads, view.scratch
        self.root = view.scope.cwd
        self.folder = view.path(self.root)  # as the build names it
        self._log, self._extra = scratch / "log", scratch / "extra"
        self._wrappers, self._recorder = scratch / "bin", scratch / "record"
        self.run_command, self.build_command = self.moved(run), ""
        self._log.mkdir()
        self._wrappers.mkdir()
        paths = {"path": os.pathsep.join(os.get_exec_path()), "log": self._log, "extra": self._extra}
        _script(self._recorder, _RECORDER.format(**{name: shlex.quote(str(p)) for name, p in paths.items()}))
        recorder = shlex.quote(str(self._recorder))
        for name in compilers_on_path():
            _script(self._wrappers / name, f'#!/bin/sh\nexec {recorder} {name} "$@"\n')

    def moved(self, text: str) -> str:
        return self.view.moved(text)

    def build_from(self, database: Sequence[Compilation], link_flags: Sequence[str]) -> None:
        """A database has no step that links, so all its objects go into the program that the run names."""
        named = (Path(word) for word in shlex.split(self.run_command) if "/" in word and "=" not in word)
        program = next((path for path in named if (self.folder / path).is_relative_to(self.folder)), None)
        if program is None or not database:
            raise InputError("without --build, --run must name the program to link, as in './app'")
        lines, objects, linker = ["set -e"], [], database[0].words[0]
        chosen: dict[Path, Compilation] = {}
        for entry in by_relevance((each for each in database if not each.precompiles), self.run_command):
            chosen.setdefault(entry.file, entry)
        for at, entry in enumerate(chosen.values()):
            file, built = self.moved(str(entry.file)), str(self._log.with_name(f"object{at}.o"))
            folder = shlex.quote(self.moved(str(entry.folder)))
            cc, flags = entry.split()
            own = [word for word in shlex.split(flags) if word != "-c"]
            words = [str(self._recorder), *map(self.moved, [cc, *own]), file, "-c", "-o", built]
            fresh = shlex.join(["test", built, "-nt", file])
            lines.append(f"mkdir -p {folder}; {fresh} || (cd {folder} && {shlex.join(words)})")
            objects.append(built)
            linker = linker if entry.file.suffix == ".c" else entry.words[0]
        shared = sorted({w for entry in database for w in entry.words if w.startswith(("-fopenmp", "-flto"))})
        linking = [linker, *objects, *shared, *link_flags, "-lm", "-pthread", "-o", str(program)]
        lines += [shlex.join(["mkdir", "-p", str(program.parent)]), shlex.join(linking)]
        _script(self._log.with_name("build"), "\n".join(["#!/bin/sh", *lines, ""]))
        self.build_command = shlex.quote(str(self._log.with_name("build")))

    def watch_cmake(self) -> None:
        """A configured CMake folder names its compiler by a path, so it gets the recorder as a launcher."""
        named = [cache for folder in self.view.scope.project for cache in folder.glob(CMAKE_CACHE)]
        inside = (cache for depth in (1, 2) for cache in self.root.glob("*/" * depth + CMAKE_CACHE))
        for folder in (self.view.path(cache.parent) for cache in named or inside):
            words = ["cmake", f"-DCMAKE_C_COMPILER_LAUNCHER={self._recorder}", str(folder)]
            self._shell(shlex.join(words), MAX_BUILD_SECONDS, {}, keep_output=False)

    def build(self, everything: bool = False, flags: str = "") -> list[Compilation]:
        """Runs the build and returns its compilations. `flags` are added to every run of the compiler."""
        for record in self._log.iterdir():
            record.unlink()
        self._extra.write_text(flags)
        if everything:
            self.view.tool("sh", "-c", _TOUCH_SOURCES, "sh", *map(self.view.path, self.view.scope.project))
        path = os.pathsep.join([str(self._wrappers), self.moved(os.environ.get("PATH", os.defpath))])
        outcome = self._shell(self.build_command, MAX_BUILD_SECONDS, {"PATH": path}, keep_output=False)
        if outcome.status != "ok":
            raise BuildFailed(build_failure(outcome, self.view))
        compiled = []
        for record in sorted(self._log.iterdir(), key=lambda record: record.stat().st_mtime_ns):
            folder, *words = os.fsdecode(record.read_bytes()).split("\0")[:-1]
            sources = [word for word in words if word.endswith(".c") and not word.startswith("-")]
            if {"-E", "-M", "-MM"}.isdisjoint(words):
                alone = [self._kept(word, Path(folder)) for word in words if word not in sources]
                compiled += [
                    Compilation(Path(folder, s).resolve(), Path(folder), tuple(alone)) for s in sources
                ]
        return compiled

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.view.write(self.folder / name, content)

    def set_aside(self) -> None:
        """Keeps the program as it is now, for `run(aside=True)`."""
        self.view.set_aside()

    def run(
        self, seconds: float, aside: bool = False, environment: Mapping[str, str] | None = None
    ) -> tuple[Outcome, Transcript]:
        with self.view.aside() if aside else nullcontext():
            before = self.view.changed_files()
            settings = {"OMP_NUM_THREADS": str(self._threads), **(environment or {})}
            outcome = self._shell(self.run_command, seconds, settings)
            outputs = {"its output": _lines(outcome.stdout), "its error output": _lines(outcome.stderr)}
            for path, (stored, time) in self.view.changed_files().items():
                if before.get(path) != (stored, time) and not self._is_cache(path):
                    name = path.relative_to(self.root) if path.is_relative_to(self.root) else path
                    outputs[str(name)] = _written(stored)
        return outcome, Transcript(outcome.describe(), outputs, outcome.seconds)

    def _shell(
        self, command: str, seconds: float, env: Mapping[str, str], keep_output: bool = True
    ) -> Outcome:
        argv, limits = ["/bin/sh", "-c", command], Limits(seconds, MAX_OUTPUT_BYTES)
        return self._runner.run(
            argv, cwd=self.folder, limits=limits, env=env, keep_output=keep_output, view=self.view
        )

    def _is_cache(self, path: Path) -> bool:
        """Whether the file is in a hidden folder outside the project, where a driver keeps its cache."""
        hidden = (each for each in (path, *path.parents) if each.name.startswith("."))
        return not path.is_relative_to(self.root) and any(each not in self.root.parents for each in hidden)

    def _kept(self, word: str, folder: Path) -> str:
        """A response file may exist only in the view, so it is copied out."""
        if word.startswith("@"):
            with contextlib.suppress(InputError):
                content = self.view.read(folder / word[1:])
                (copy := self._log.with_name(hashlib.sha256(content).hexdigest())).write_bytes(content)
                return f"@{copy}"
        return word


def _script(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
    path.chmod(0o700)


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="backslashreplace").splitlines()


def _written(file: Path) -> list[str]:
    with file.open("rb") as opened:
        data = opened.read(_TEXT_BYTES + 1)
        if len(data) <= _TEXT_BYTES and b"\0" not in data:
            return _lines(data)
        opened.seek(0)
        # In letters alone, so that no part of it is taken for a number that may vary.
        digest = hashlib.file_digest(opened, "sha256").hexdigest()[:20]
    return [f"{DIGEST}{digest.translate(str.maketrans('0123456789', 'ghijklmnop'))}"]
