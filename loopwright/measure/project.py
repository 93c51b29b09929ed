"""A copy of the user's folder, in which their program is built, run and patched."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopwright.errors import InputError
from loopwright.frontend.compile_commands import Compilation
from loopwright.frontend.compiler import first_error
from loopwright.measure.launch import MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES, copy_tree, moved
from loopwright.measure.machine import compilers_on_path
from loopwright.measure.toolchain import BuildFailed, write_new
from loopwright.measure.transcripts import Transcript
from loopwright.sandbox import Limits, Outcome, Runner

_TEXT_BYTES = 4 << 20  # a larger file that the program writes is compared by its hash
# It notes the command and runs it, keeping the debugging information that says where a sample lies.
_RECORDER = """\
#!/bin/sh
PATH={path}
printf '%s\\0' "$PWD" "$@" >"$(mktemp {log}/XXXXXXXX)"
for word do shift; [ "$word" = -s ] || set -- "$@" "$word"; done
exec "$@" -g $(cat {extra})
"""


class Project:
    """The copy has the same path whenever it is built or run, since binaries may have that path in them."""

    def __init__(self, root: Path, scratch: Path, runner: Runner, run: str, threads: int) -> None:
        self.root, self.copy, self._runner, self._threads = root, scratch / "tree", runner, threads
        self._spare, self._log, self._extra = scratch / "spare", scratch / "log", scratch / "extra"
        self._wrappers, self._recorder = scratch / "bin", scratch / "record"
        self.run_command, self.build_command = self.moved(run), ""
        copy_tree(root, self.copy)
        self._log.mkdir()
        self._wrappers.mkdir()
        paths = {"path": os.pathsep.join(os.get_exec_path()), "log": self._log, "extra": self._extra}
        _script(self._recorder, _RECORDER.format(**{name: shlex.quote(str(p)) for name, p in paths.items()}))
        for name in compilers_on_path():
            _script(
                self._wrappers / name, f'#!/bin/sh\nexec {shlex.quote(str(self._recorder))} {name} "$@"\n'
            )

    def moved(self, text: str) -> str:
        return moved(text, self.root, self.copy)

    def build_from(self, database: Sequence[Compilation], link_flags: Sequence[str]) -> None:
        """A database has no step that links, so all its objects go into the program that the run names."""
        named = (Path(word) for word in shlex.split(self.run_command) if "/" in word and "=" not in word)
        program = next((path for path in named if (self.copy / path).is_relative_to(self.copy)), None)
        if program is None or not database:
            raise InputError("without --build, --run must name the program to link, as in './app'")
        lines, objects, linker = ["set -e"], [], database[0].words[0]
        for at, entry in enumerate({entry.file: entry for entry in database}.values()):
            file, built = self.moved(str(entry.file)), str(self._log.with_name(f"object{at}.o"))
            folder = shlex.quote(self.moved(str(entry.folder)))
            words = [str(self._recorder), *map(self.moved, _without_outputs(entry.words)), "-c", "-o", built]
            fresh = shlex.join(["test", built, "-nt", file])
            lines.append(f"mkdir -p {folder}; {fresh} || (cd {folder} && {shlex.join(words)})")
            objects.append(built)
            linker = linker if entry.file.suffix == ".c" else entry.words[0]
        shared = sorted({w for entry in database for w in entry.words if w.startswith(("-fopenmp", "-flto"))})
        linking = [linker, *objects, *shared, *link_flags, "-lm", "-pthread", "-o", str(program)]
        lines += [shlex.join(["mkdir", "-p", str(program.parent)]), shlex.join(linking)]
        _script(self._log.with_name("build"), "\n".join(["#!/bin/sh", *lines, ""]))
        self.build_command = shlex.quote(str(self._log.with_name("build")))

    def build(self, everything: bool = False, flags: str = "") -> list[Compilation]:
        """Gives what it compiled. `flags` are added to every run of the compiler."""
        for record in self._log.iterdir():
            record.unlink()
        self._extra.write_text(flags)
        for source in self.copy.rglob("*.c") if everything else ():
            if source.is_file() and not source.is_symlink():
                source.touch()
        outcome = self._runner.run(
            ["/bin/sh", "-c", self.build_command],
            cwd=self.copy,
            limits=Limits(MAX_BUILD_SECONDS, MAX_OUTPUT_BYTES),
            env={"PATH": os.pathsep.join([str(self._wrappers), *os.get_exec_path()]), "CCACHE_DISABLE": "1"},
            keep_output=False,
        )
        if outcome.status != "ok":
            raise BuildFailed(f"{outcome.describe()}: {first_error(outcome).replace(f'{self.copy}/', '')}")
        compiled = []
        for record in sorted(self._log.iterdir(), key=lambda record: record.stat().st_mtime_ns):
            folder, *words = os.fsdecode(record.read_bytes()).split("\0")[:-1]
            sources = [word for word in words if word.endswith(".c") and not word.startswith("-")]
            if {"-E", "-M", "-MM"}.isdisjoint(words):
                alone = [word for word in words if word not in sources]
                compiled += [
                    Compilation(Path(folder, s).resolve(), Path(folder), tuple(alone)) for s in sources
                ]
        return compiled

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_new(self.copy / name, content)

    def set_aside(self) -> None:
        """Keeps the program as it is now, for `run(aside=True)`."""
        shutil.rmtree(self._spare, ignore_errors=True)
        shutil.copytree(self.copy, self._spare, symlinks=True)

    def run(
        self, seconds: float, aside: bool = False, environment: Mapping[str, str] | None = None
    ) -> tuple[Outcome, Transcript]:
        if aside:
            self._swap()
        try:
            before = self._stamps()
            outcome = self._runner.run(
                ["/bin/sh", "-c", self.run_command],
                cwd=self.copy,
                limits=Limits(seconds, MAX_OUTPUT_BYTES),
                env={"OMP_NUM_THREADS": str(self._threads), **(environment or {})},
            )
            outputs = {"its output": _lines(outcome.stdout), "its error output": _lines(outcome.stderr)}
            for file, stamp in self._stamps().items():
                if before.get(file) != stamp:
                    outputs[str(file.relative_to(self.copy))] = _written(file)
        finally:
            if aside:
                self._swap()
        return outcome, Transcript(outcome.describe(), outputs, outcome.seconds)

    def _swap(self) -> None:
        between = self.copy.rename(self.copy.with_name("between"))
        self._spare.rename(self.copy)
        between.rename(self._spare)

    def _stamps(self) -> dict[Path, int]:
        files = (Path(folder, name) for folder, _, names in os.walk(self.copy) for name in names)
        return {file: file.stat().st_mtime_ns for file in files if file.is_file()}


def _script(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
    path.chmod(0o700)


def _without_outputs(words: Sequence[str]) -> list[str]:
    valued = ("-o", "-MF", "-MT", "-MQ")
    pairs = zip(("", *words), words, strict=False)
    return [w for before, w in pairs if before not in valued and w != "-c" and not w.startswith(("-o", "-M"))]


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
    return [f"data with the hash {digest.translate(str.maketrans('0123456789', 'ghijklmnop'))}"]
