import itertools
import random

import numpy as np
import pytest

from loopwright.errors import InputError
from loopwright.user_kernels.arguments import Expectation
from loopwright.user_kernels.expressions import Expression
from loopwright.user_kernels.spec import load


def vector(**fields):
    return {"Name": "a", "Type": "float", "MemoryType": "Vector", "Size": 4, **fields}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1, 2] + list(range(32, 96+1, 32))", [1, 2, 32, 64, 96]),
        ("[2**i for i in range(4) if i != 2]", [1, 2, 8]),
        ("32 <= n * 4 <= 1024 and not n % 3", False),
        ("ceil(100 / n) * max(n, 2) + min((3, 4))", 107),
    ],
)
def test_arithmetic_has_its_value_in_python(text, value):
    assert Expression(text, "here", ["n"])({"n": 8}) == value


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("open('file')", "calls open"),
        ("numpy.arange(4)", "calls numpy.arange"),
        ("(1).real", "uses Python's Attribute"),
        ("lambda: 1", "uses Python's Lambda"),
        ("x = 1", "is not a Python expression"),
        ("m + 1", "uses m, which is not a parameter"),
        ("9**9**9", "exponent"),
        ("(2**100)**100", "128 bits"),
        ("list(range(10**12))", "10,000 values"),
        ("[0] * 10**9", "not a number"),
        ("'%999999999d' % 1", "not a number"),
        ("[sum(range(9999)) for i in range(9999)]", "steps"),
        ("[range(9) for i in range(9)]", "may not hold lists"),
        ("1" + "+1" * 9000, "expression|evaluated"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_with_the_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        Expression(text, "here")({})


def test_the_space_is_the_settings_that_meet_the_conditions(spec_file):
    space = load(spec_file(conditions=["GROUP_X * GROUP_Y <= 256", "8 % (ROWS - 1) == 0 or STAGED"])).space

    expected = [
        (x, y, rows, staged)
        for x, y, rows, staged in itertools.product(*(each.values for each in space.parameters))
        if x * y <= 256 and rows != 1 and (rows == 2 or staged)
    ]
    assert sorted(tuple(space.values(each).values()) for each in space) == expected


def test_a_huge_space_with_tight_conditions_is_sampled_without_being_listed(spec_file):
    parameters = {f"P{at}": "range(1, 41)" for at in range(10)}
    spec = load(spec_file(parameters=parameters, conditions=[f"P{at} + P{at + 1} == 30" for at in range(9)]))

    found = [spec.space.values(each) for each in spec.space.sample(20, random.Random(0))]

    assert spec.space.combinations > 10**18
    assert spec.space.listed is None
    assert len(found) == 20
    assert len({each["P0"] for each in found}) > 5
    assert all(each[f"P{at}"] + each[f"P{at + 1}"] == 30 for each in found for at in range(9))


def test_a_default_that_breaks_a_condition_is_replaced_and_noted(spec_file):
    spec = load(spec_file(parameters={"GROUP_X": {"Default": 64}, "GROUP_Y": {"Default": 16}}))

    assert spec.space.label(spec.default) == "GROUP_X=64 GROUP_Y=4 ROWS=1 STAGED=0"
    assert "GROUP_X * GROUP_Y <= 256" in spec.notes[0]


@pytest.mark.parametrize(
    ("fields", "threads"),
    [
        ({}, (1024, 256, 1)),
        ({"GlobalSizeType": "CUDA"}, (8192, 256, 1)),
        ({"ProblemSize": [100, 10], "GridDivY": ["GROUP_Y", "ROWS"]}, (104, 3, 1)),
    ],
)
def test_each_way_to_give_the_grid(spec_file, fields, threads):
    spec = load(spec_file(parameters={"ROWS": {"Default": 4}}, **fields))

    assert spec.launch(spec.default).threads == threads


def test_each_way_to_fill_an_array(spec_file, tmp_path):
    arguments = [
        vector(Type="int64", FillValue=2**60 + 1, Size=1),
        vector(Type="float2", Size="max(ROWS) // 4", FillType="Generator", DataSource="i / 2"),
        vector(Type="uint16", Size=None, FillType="BinaryRaw", DataSource="a.bin"),
        vector(Type="uint8", Size=500, FillType="Random", FillValue=3),
    ]
    path = spec_file(Arguments=arguments)
    (path.parent / "a.bin").write_bytes(np.array([7, 8, 9], np.uint16).tobytes())

    *fixed, drawn = [each.data.array().tolist() for each in load(path).arguments]

    assert fixed == [[2**60 + 1], [0, 0.5, 1, 1.5], [7, 8, 9]]
    assert set(drawn) == {0, 1, 2}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"Arguments": [vector(FillType="Script", DataSource="fill.py")]}, "scripts are never run"),
        ({"Arguments": [vector(FillType="BinaryRaw", DataSource="../outside")]}, "outside the spec's folder"),
        ({"Arguments": [vector(FillType="BinaryRaw", DataSource="link")]}, "outside the spec's folder"),
        ({"Arguments": [vector(FillType="BinaryRaw", DataSource="filter.h")]}, "has 15 bytes, not 16"),
        ({"Arguments": [vector(Size="ROWS * 4")]}, r"write max\(ROWS\)"),
        ({"Arguments": [vector(Size=10**12)]}, "more than 2 GiB"),
        ({"Arguments": [vector(Type="long")]}, r"Arguments\[0\].Type: 'long'"),
        ({"KernelFile": "missing.cl"}, "no file missing.cl"),
        ({"Language": "Vulkan"}, "KernelSpecification.Language: Input should be 'OpenCL' or 'CUDA'"),
        ({"ReferenceArguments": [{"TargetName": "width"}]}, "no Vector argument is named width"),
        ({"conditions": ["ROWS > 8"]}, "no setting meets all the conditions"),
        ({"parameters": {"ROWS": "[1.5]"}}, "1.5 is not of type int"),
        ({"parameters": {"ROWS": "[]"}}, "must be a list"),
    ],
)
def test_a_bad_spec_is_refused_with_its_place(spec_file, tmp_path, changes, reason):
    path = spec_file(**changes)
    (tmp_path / "outside").write_bytes(bytes(16))
    (path.parent / "link").symlink_to(tmp_path / "outside")

    with pytest.raises(InputError, match=f"spec.json: .*{reason}"):
        load(path)


def test_only_included_headers_beside_the_spec_are_taken(spec_file, tmp_path):
    path = spec_file("filter")
    (tmp_path / "outside.h").touch()
    (path.parent / "filter.h").write_text(
        '#include "../outside.h"\n#include <stdio.h>\n#include "filter.h"\n'
    )

    assert set(load(path).sources) == {"filter.cu", "filter.h"}


@pytest.mark.parametrize(
    ("found", "method", "threshold", "right"),
    [
        ([1.00001, 2, 1e-7, np.nan, 1e30], None, None, True),
        ([1.01, 2, 0, np.nan, 1e30], None, None, False),
        ([np.nan, 2, 0, np.nan, 1e30], None, None, False),
        ([1, 2, 0, 0, 1e30], None, None, False),
        ([1.2, 2.2, 0, np.nan, 1e30], "SideBySideComparison", 0.3, True),
        ([1.2, 2.2, 0, np.nan, 1e30], "AbsoluteDifference", 0.3, False),
        ([1, 2.5, 0, np.nan, 1e30], "SideBySideRelativeComparison", 0.3, True),
        ([1.5, 2, 0, np.nan, 1e30], "SideBySideRelativeComparison", 0.3, False),
    ],
)
def test_outputs_may_differ_only_within_their_tolerance(found, method, threshold, right):
    expectation = Expectation("out", np.array([1, 2, 0, np.nan, 1e30], np.float32), method, threshold)

    assert (expectation.mismatch(np.array(found, np.float32)) is None) == right


def test_integers_must_be_equal_even_where_doubles_cannot_tell():
    assert Expectation("out", np.array([2**60])).mismatch(np.array([2**60 + 1])).startswith("out[0] is")
