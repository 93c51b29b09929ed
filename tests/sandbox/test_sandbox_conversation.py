import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopwright.errors import Cancelled
from loopwright.sandbox import Ended, Limits

AMPLE = Limits(30)


def test_limits_apply_to_each_question_not_to_their_sum(runner, folder):
    with runner.start(["cat"], cwd=folder, limits=Limits(0.001, output_bytes=16)) as child:
        assert [child.ask(f"line {n}", 30) for n in range(200)] == [f"line {n}" for n in range(200)]


def test_a_question_may_be_longer_than_a_pipe(runner, folder):
    with runner.start(["cat"], cwd=folder, limits=AMPLE) as child:
        assert child.ask("x" * 500_000, 30) == "x" * 500_000


def test_an_answer_given_just_before_exit_arrives(runner, folder):
    with runner.start(["sh", "-c", "read line; echo last"], cwd=folder, limits=AMPLE) as child:
        assert child.ask("first", 30) == "last"
        with pytest.raises(Ended, match="exited with status 0"):
            child.ask("second", 30)


@pytest.mark.parametrize(
    ("script", "seconds", "description"),
    [
        ("read line; kill -SEGV $$", 30, "was killed by SIGSEGV"),
        ("exit 2", 30, "exited with status 2"),
        ("sleep 30", 0.2, "ran past 0.2 s"),
        ("cat /dev/zero", 30, "printed more than 1 MiB"),
        ("yes >&2", 30, "printed more than 1 MiB"),
    ],
)
def test_a_child_that_does_not_answer_ends_the_conversation(runner, folder, script, seconds, description):
    with runner.start(["sh", "-c", script], cwd=folder, limits=AMPLE) as child:
        for _ in range(2):
            with pytest.raises(Ended) as ended:
                child.ask("well?", seconds)
            assert ended.value.outcome.describe() == description


def test_closing_kills_the_group(runner, folder, sleeper):
    with runner.start(["sh", "-c", f"{sleeper.command} & cat"], cwd=folder, limits=AMPLE):
        assert sleeper.starts()

    assert sleeper.ends()


def test_cancelling_interrupts_a_question(runner, folder, sleeper):
    script = f"read line; {sleeper.command}"
    with runner.start(["sh", "-c", script], cwd=folder, limits=AMPLE) as child, ThreadPoolExecutor() as pool:
        asking = pool.submit(child.ask, "well?", 30)
        assert sleeper.starts()
        runner.cancel()
        assert isinstance(asking.exception(), Cancelled)


def test_a_conversation_outlives_the_thread_that_started_it(runner, folder):
    def begin():
        child = runner.start(["cat"], cwd=folder, limits=AMPLE)
        child.ask("ready?", 30)
        return child

    with ThreadPoolExecutor() as pool:
        started = pool.submit(begin)
    time.sleep(0.1)

    with started.result() as child:
        assert child.ask("still there?", 30) == "still there?"


def test_a_child_sees_scratch_folders_made_after_it_started(runner, folder):
    reader = ["sh", "-c", 'read -r path; cat "$path"']
    with runner.start(reader, cwd=folder, limits=AMPLE) as child, runner.scratch() as scratch:
        (scratch / "late").write_text("seen\n")
        assert child.ask(str(scratch / "late"), 30) == "seen"
