"""Each form of view, for root and for an ordinary user."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jailer
import pytest
import view_scenarios as scenarios
from checksums import checksums
from forked import Forked
from machines import require

from loopwright.sandbox import landlock, remove_abandoned_folders, scratch_folder

ISOLATING = ["overlay", "mounted copy", "landlock"]


class Machine:
    """A user's process, in which one form of view is the best that there is."""

    def __init__(self, form, user, process):
        self.form, self.user, self.call = form, user, lambda *call: process.submit(*call).result()


@pytest.fixture(
    scope="module",
    params=[(form, user) for form in ISOLATING for user in ("root", "user")],
    ids=" as ".join,
)
def machine(request):
    form, name = request.param
    require(form)
    if name == "root" and os.getuid():
        pytest.skip("the tests are not run by root")
    user = 0 if name == "root" else os.getuid() or jailer.ORDINARY_USER
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), scenarios.begin, (form, user)
    ) as process:
        yield Machine(form, user, process)


@pytest.fixture
def place(machine):
    """A project, with a build folder and a folder of results beside it."""
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        top = Path(name).resolve()
        for file in ("my project/.hidden/table", "my project/src/k.c", "my project/linked", "results/out"):
            (top / file).parent.mkdir(parents=True, exist_ok=True)
            (top / file).write_text("precious\n")
        project = top / "my project"
        (project / "big.dat").write_bytes(bytes(17 << 20))
        (project / "absolute").symlink_to(project / "src/k.c")
        (project / "outward").symlink_to("../results")
        (top / "results/hard").hardlink_to(project / "linked")
        for path in (top, *top.rglob("*")):
            os.lchown(path, machine.user, machine.user if os.getuid() == 0 else -1)
        yield top


def shell(machine, place, *scripts):
    return machine.call(scenarios.run_scripts, place / "my project", scripts)


def test_a_write_by_any_path_stays_in_the_view(machine, place):
    inside = [".hidden/table", "big.dat", "absolute", "linked", "src/../new", f"{place}/my project/src/k.c"]
    outside = ["outward/out", "../results/hard", f"{place}/results/out", "../new"]
    before = checksums(place)

    writes = shell(machine, place, *(f"echo spoilt > '{path}'; cat '{path}'" for path in inside + outside))
    # A program has its paths built in, where nothing can rewrite them.
    built_in = f"top={place}; cd $top/my*; echo spoilt > linked; truncate -s0 big.dat; rm -rf .hidden src"
    others = shell(machine, place, built_in, "rm -rf .hidden src && mkdir src && ls -A src")

    assert checksums(place) == before
    written = [outcome.stdout == b"spoilt\n" for outcome, _ in writes]
    assert all(written if machine.form == "overlay" else written[: len(inside)])
    assert (others[1][0].status, others[1][0].stdout) == ("ok", b"")


def test_gigabytes_of_data_are_read_where_they_are(machine, place):
    with (data := place / "my project/huge.dat").open("wb") as file:
        file.seek(6 << 30)
        file.write(b"the end")
    shutil.chown(data, machine.user, place.stat().st_gid)

    (read, _), (used, _) = shell(machine, place, "tail -c7 huge.dat", 'du -smx "$LOOPWRIGHT_VIEW/state"')

    assert read.stdout == b"the end"
    assert int(used.stdout.split()[0]) < 20


def test_a_project_of_another_owner_and_group_is_writable_in_the_view(machine, place):
    if os.getuid():
        pytest.skip("only root can give files away")
    for path in (place, *place.rglob("*")):
        os.lchown(path, 4321, 4321)
    place.chmod(0o755)
    before = checksums(place)

    ((outcome, _),) = shell(
        machine, place, "echo more >> src/k.c && rm linked && touch src/k.o && cat src/k.c"
    )

    assert outcome.stdout == b"precious\nmore\n"
    assert checksums(place) == before


def test_a_refused_write_is_explained(machine, place):
    ((outcome, explanation),) = shell(machine, place, "echo x > outward/out")

    if machine.form == "overlay":  # it refuses nothing near the project
        assert (outcome.status, explanation) == ("ok", "")
        return
    assert outcome.status == "failed"
    assert "a write was refused" in explanation
    assert "outward/out" in explanation
    assert f"only in a private view of {place}/my project" in explanation


def test_devices_shared_memory_and_temporary_files_work(machine, place):
    script = 'set -e; echo x > /dev/null; exec 3<>/dev/ptmx; rm "$(mktemp -p /dev/shm)" "$(mktemp)"; id -u'

    ((outcome, _),) = shell(machine, place, script)

    assert (outcome.stderr, int(outcome.stdout)) == (b"", machine.user)


@pytest.fixture
def outside(machine):
    """A project that is in no temporary folder but /var/tmp, and the start of a name for files of its own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        os.chown(project := Path(name).resolve(), machine.user, -1)
        yield project
        for folder in ("/tmp", "/dev/shm"):
            for file in Path(folder).glob(f"{project.name}.*"):
                file.unlink()


def keep(machine, path):
    path.write_text("precious\n")
    os.chown(path, machine.user, machine.user if os.getuid() == 0 else -1)
    return path


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_a_programs_results_in_a_temporary_folder_are_kept(machine, outside, folder):
    results = keep(machine, Path(folder, f"{outside.name}.step7"))
    (outside / "run.sh").write_text(f'step=7; echo x > {folder}/{outside.name}.step$step; rm "$(mktemp)"')

    assert machine.call(scenarios.build, outside, "sh run.sh").status == "ok"
    assert results.read_text() == "precious\n"


def test_a_file_in_tmp_whose_path_is_computed_is_kept(machine, outside):
    if machine.form == "landlock" and landlock.kernel_abi() < 3:
        pytest.skip("this Landlock does not govern truncation")
    old = keep(machine, Path(f"/tmp/{outside.name}.old"))
    stem = f"folder=tmp; stem=/$folder/{outside.name}; "
    spoil = "echo x > $stem.old; echo x > $stem.new; mv $stem.new $stem.old; rm -f $stem.old"
    write = "echo x > $stem.new && cat $stem.new"
    source = "#include <stdio.h>\nint main(void) { return !tmpfile(); }"
    temporary = f"echo '{source}' > t.c && cc t.c && ./a.out && rm $(mktemp)"

    done = machine.call(scenarios.run_scripts, outside, [stem + spoil, stem + write, stem + write, temporary])

    assert old.read_text() == "precious\n"
    assert [(outcome.status, outcome.stderr) for outcome, _ in done[1:]] == [("ok", b"")] * 3


@pytest.mark.parametrize("tags", ["enable", "disable"], ids=["RUNPATH", "RPATH"])
def test_a_program_that_is_not_linked_again_loads_the_views_library(machine, outside, tags):
    (outside / "lib").mkdir()
    (outside / "lib/f.c").write_text("int f(void) { return N; }")
    (outside / "main.c").write_text("int f(void); int main(void) { return f(); }")
    library = "cc -shared -fPIC lib/f.c -o lib/libf.so -DN="
    program = f"cc main.c -Llib -lf -Wl,--{tags}-new-dtags,-rpath,/opt:{outside}/lib"
    subprocess.run(f"{library}3 && {program}", shell=True, cwd=outside, check=True)

    assert machine.call(scenarios.build, outside, f"{library}7 && ./a.out").returncode == 7


def test_only_a_new_log_outlasts_a_build(machine, outside):
    new, old = Path(f"/tmp/{outside.name}.new"), keep(machine, Path(f"/tmp/{outside.name}.old"))
    (link := Path(f"/tmp/{outside.name}.link")).symlink_to(old)

    outcome = machine.call(scenarios.build, outside, f"echo a > {new} && echo b >> {old} && cat {old}")
    machine.call(scenarios.build, outside, f"echo c > {link}")

    assert outcome.stdout == b"precious\nb\n"
    assert (new.read_text(), old.read_text()) == ("a\n", "precious\n")


def test_a_temporary_file_that_a_build_uses_is_no_log(machine, outside):
    stem = f"/tmp/{outside.name}"
    script = f"test -f {stem}.h || echo a > {stem}.h; mv {stem}.h . && cat *.h > {stem}.$$ && cat *.h"

    assert machine.call(scenarios.build, outside, script).stdout == b"a\n"
    assert not list(Path("/tmp").glob(f"{outside.name}.*"))


def test_a_build_may_put_its_program_in_a_temporary_folder(machine, outside):
    keep(machine, program := Path(f"/tmp/{outside.name}.app")).chmod(0o755)
    objects = Path(f"/tmp/{outside.name}.objects")
    (outside / "build.sh").write_text(f"mkdir -p {objects}/a && echo 'echo built' > {program}")
    (outside / "own.sh").write_text('mkdir tmp && touch "$PWD"/tmp/x1 ${PWD}/tmp/x2 && ls tmp')

    assert machine.call(scenarios.build, outside, f"sh build.sh && {program}").stdout == b"built\n"
    assert machine.call(scenarios.build, outside, "sh own.sh").stdout == b"x1\nx2\n"
    assert (program.read_text(), objects.exists()) == ("precious\n", False)


def test_files_that_are_set_aside_come_back_at_the_same_paths(machine, place):
    seen, written = machine.call(scenarios.set_aside_and_swap, place / "my project")

    assert seen == [b"second\n", b"first\n", b"second\n"]
    assert written == {"version": b"second\n"}


def test_only_paths_into_the_project_are_rewritten_for_a_view(machine, place):
    project = place / "my project"
    into, other = "make -C {0} X='{0}/a' -I{0}:{0}", f" {project}2 {project}.old /mnt{project}"

    moved, folder = machine.call(scenarios.moved, project, into.format(project) + other)

    assert moved == into.format(folder) + other
    assert (folder == project) == (machine.form != "landlock")


def test_a_temporary_folder_inside_the_project_is_not_copied_into_itself(machine, place):
    (temporary := place / "my project/tmp").mkdir()
    os.chown(temporary, machine.user, -1)
    before = checksums(place)

    script = 'echo x > linked && echo y > "$(mktemp)" && cat linked'
    ((outcome, _),) = machine.call(scenarios.run_scripts, place / "my project", [script], temporary)

    assert (outcome.stdout, checksums(place)) == (b"x\n", before)


@pytest.mark.parametrize("form", ["overlay", "landlock", "no isolation"])
def test_programs_die_with_a_killed_command_and_the_next_clears_up(form, tmp_path, sleeper, monkeypatch):
    require(form)
    (temporary := tmp_path / "tmp").mkdir()
    (project := tmp_path / "project").mkdir()
    code = f"""
import machines, pathlib, tempfile
machines.allow_only({form!r})
tempfile.tempdir = {str(temporary)!r}
from loopwright.sandbox import Limits, private_runner
with private_runner() as runner:
    runner.run(["sh", "-c", "setsid {sleeper.command} & wait"], cwd=pathlib.Path(), limits=Limits(60))
"""
    command = Forked(code, cwd=project, stderr=tmp_path / "said")
    assert sleeper.starts()
    said = (tmp_path / "said").read_text()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    remove_abandoned_folders()
    assert len(list(temporary.iterdir())) == 1

    command.kill()

    assert sleeper.ends()
    remove_abandoned_folders()
    assert list(temporary.iterdir()) == []
    assert ("neither user namespaces nor Landlock" in said) == (form == "no isolation")


def test_only_scratch_folders_are_taken_for_abandoned(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "loopwright-1.0").mkdir()
    with scratch_folder() as folder:
        shutil.copytree(folder, tmp_path / "loopwright-saved")

    remove_abandoned_folders()

    assert sorted(path.name for path in tmp_path.iterdir()) == ["loopwright-1.0", "loopwright-saved"]


def test_a_project_with_another_mount_inside_it_is_private_too(tmp_path):
    require("overlay")
    (tmp_path / "data").mkdir()
    code = "import view_scenarios as s, pathlib; "
    code += "print(s.run_scripts(pathlib.Path.cwd(), ['echo more >> data/x; cat data/x'])[0][0].stdout)"
    script = 'mount -t tmpfs none data && echo kept > data/x && "$0" -c "$1" && cat data/x'
    path = os.pathsep.join([str(Path(__file__).parent), str(Path(__file__).parents[1] / "helpers")])

    done = subprocess.run(
        ["unshare", "-Urm", "env", f"PYTHONPATH={path}", "sh", "-c", script, sys.executable, code],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.stdout == "b'kept\\nmore\\n'\nkept\n", done.stderr
