import gzip
import json
from dataclasses import replace

import pytest
from support import request

from loopwright.errors import InputError
from loopwright.measure.inputs import bundle
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.capturing import capture_bundle

KERNEL = "void kernel(int n, unsigned *a) { for (int i = 1; i < n; i++) a[i] += a[i - 1] >> 1; }\n"
MAIN = """#include <stdlib.h>
int main(void) {
    unsigned *a = malloc(400000), *unrelated = malloc(1 << 24);
    for (int i = 0; i < 100000; i++) a[i] = rand();
    __builtin_strcpy((char *)(unrelated + (1 << 20)), getenv("PRIVATE_WORDS"));
    kernel(100000, a);
    return a[9] == unrelated[rand() % 9];
}"""
OPENING = b"loopwright inputs 1\n"


def asked(source):
    return request(source, function="kernel", mode="dynamic", top_k=1, threshold=0.1, budget=120)


def captured(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRIVATE_WORDS", "not for the server")
        assert capture_bundle(asked(KERNEL + MAIN), Runner(), folder / "inputs")
    return folder / "inputs"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    data = gzip.decompress(captured(tmp_path_factory.mktemp("bundle")).read_bytes().removeprefix(OPENING))
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end].decode(), data[end:]


def packed(header, snapshots):
    text = json.dumps(header).encode()
    return OPENING + gzip.compress(len(text).to_bytes(4, "little") + text + snapshots, 1)


def replayed(path, source=KERNEL):
    return tune(replace(asked(source), inputs=path), Runner(), Observer())


def test_memory_that_the_nest_does_not_touch_stays_here(parts):
    assert 400_000 < len(parts[1]) < 1 << 20
    assert b"not for the server" not in parts[1]


def test_a_file_without_a_program_has_no_bundle(tmp_path):
    assert not capture_bundle(asked(KERNEL), Runner(), tmp_path / "inputs")


def with_call(header, **changes):
    header["entries"][0]["calls"][0] |= changes
    return header


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda h, s: b"PK\3\4", "not a bundle"),
        (lambda h, s: packed(h, s).replace(b"inputs 1", b"inputs 2"), "another version of Loopwright"),
        (lambda h, s: packed(h, s)[:-900], "cannot be read"),
        (lambda h, s: packed(h, s[:-1]), "cut short"),
        (lambda h, s: packed(h, s + b"more"), "past its end"),
        (lambda h, s: packed([], s), "cannot be read"),
        (lambda h, s: packed(h | {"abi": "sparc64"}, s), "captured on sparc64, and cannot be replayed on"),
        (lambda h, s: packed(h | {"lengths": [1 << 40]}, s), "holds over 256 snapshots or 1536 MiB"),
        (lambda h, s: packed(h | {"lengths": [-1]}, s), "out of range"),
        (lambda h, s: packed(h | {"notes": ["\x1b[2J"]}, s), "not one line"),
        (lambda h, s: packed(with_call(h, weight=0), s), "out of range"),
        (lambda h, s: packed(with_call(h, shape={"slot": "../../name"}), s), "cannot be read"),
    ],
)
def test_a_bad_bundle_is_bad_input(parts, tmp_path, damage, message):
    (tmp_path / "inputs").write_bytes(damage(json.loads(parts[0]), parts[1]))
    with pytest.raises(InputError, match=message):
        bundle.read(tmp_path / "inputs", lambda *_: None)


def test_a_snapshot_that_is_no_use_gives_way_to_random_data(parts, tmp_path):
    path = tmp_path / "inputs"
    path.write_bytes(packed(json.loads(parts[0]), bytes(len(parts[1]))))
    assert "its snapshot did not replay (this is not a version 1 snapshot)" in replayed(path).loops[0].inputs
    path.write_bytes(packed(json.loads(parts[0]), parts[1]))
    assert "it reads differently" in replayed(path, KERNEL.replace("int n", "long n")).loops[0].inputs


def test_too_large_a_snapshot_is_left_out_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", 100_000)
    result = replayed(captured(tmp_path))
    assert "The snapshot of kernel, line 1, with n=100000 (1 call) was left out" in result.notes[0]
    assert "(not the program's: its snapshot is too large to upload)" in result.loops[0].inputs
