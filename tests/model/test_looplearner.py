"""The paper's encodings and networks."""

import numpy as np
import pytest
import torch
from support import parse_nest, request

from loopwright.frontend.c.lexer import lex
from loopwright.model.listing import Listing
from loopwright.model.looplearner import model as looplearner
from loopwright.model.looplearner.model import Design, LoopLearner
from loopwright.model.looplearner.tokens import MAX_TOKENS, Encoder
from loopwright.model.looplearner.transformations import COMPACT_WIDTH, Transformation, transformation_of
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer

CUBE = """void kernel(int n, float a[n][n][n]) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) a[k][j][i] += 0.5f;
}"""
SEEN = Listing("for (i = 0; i < 16; i++) x[i] = x[i] * 2.5 + rare;", {"i": "int", "x": "float"}, ())


def test_the_lexer_skips_comments_and_directives():
    text = '#pragma omp parallel for\nx /* "a" */ += 0x1F; // rest\nputs("/* kept */");'

    assert [value for _, value in lex(text)] == [
        "x",
        "+=",
        "0x1F",
        ";",
        "puts",
        "(",
        '"/* kept */"',
        ")",
        ";",
    ]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("fixed", "x = 16 + <unknown> * 2.5"),
        ("basic", "<id> = <integer> + <id> * <unknown>"),
        ("type-based", "<float> = <integer> + <id> * <unknown>"),
        ("complex", "x = <2^5> + <id> * <unknown>"),
    ],
)
def test_each_token_gets_the_place_that_its_encoding_gives(encoding, words):
    encoder = Encoder.fit(encoding, [SEEN])

    (window,) = encoder.windows(Listing("x = 16 + unseen * 2.5", SEEN.types, ()))

    assert [encoder.words[row.argmax()] for row in window[:7]] == words.split()
    assert ((window != 0).sum(axis=1) == [1] * 7 + [0] * (MAX_TOKENS - 7)).all()


def test_renaming_is_consistent_within_a_loop():
    a, _, b, _, again = (
        Encoder.fit("renaming", [SEEN]).windows(Listing("a = b + a", {}, ()))[0, :5].argmax(axis=1)
    )

    assert a == again != b


def test_fasttext_has_a_vector_for_a_name_that_it_never_saw():
    encoder = Encoder.fit("fasttext", [SEEN])

    seen, unseen, other = encoder.windows(Listing("rare rarely zzzzzz", {}, ()))[0, :3]

    def likeness(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    assert seen.shape == (100,)
    assert likeness(seen, unseen) > likeness(seen, other)


@pytest.mark.parametrize(
    ("schedule", "places"),
    [
        ("unroll(k,2)", [0, 1]),
        ("jam(j,4); unroll(k,8)", [0, 3, 4, 6, 8]),
        ("tile(i,j,16)", [12, 17]),
        ("interchange(j,k)", [25, 26]),
        ("interchange(i,k); jam(k,2); distribute(i)", [4, 5, 7, 25, 30, 55]),
        ("reorder(j,k,i)", [25, 28]),
    ],
)
def test_the_compact_encoding(schedule, places):
    vector = transformation_of(Schedule.parse(schedule), Listing.of(parse_nest(CUBE))).compact()

    assert len(vector) == COMPACT_WIDTH
    assert np.flatnonzero(vector).tolist() == places


def test_all_of_the_papers_space_is_encoded_and_nothing_else():
    nest = parse_nest(CUBE.replace("for (int k = 0; k < n; k++) a[k]", "a[0]"))
    listing, schedules = Listing.of(nest), list(Space(nest, "looplearner").everything())

    assert len({tuple(transformation_of(s, listing).compact()) for s in schedules}) == len(schedules) > 60
    for outside in ("vectorize(i,8)", "jam(i,3)", "unroll(j,2); jam(i,2)", "tile(i,j,8,16)"):
        assert transformation_of(Schedule.parse(outside), listing) is None


@pytest.mark.parametrize("design", [Design("basic"), Design("fasttext", "one-hot", "gru")])
def test_a_model_scores_a_batch_as_one_by_one_and_survives_its_file(design):
    known = Transformation(unroll_factor=2), Transformation(permutation=1)
    torch.manual_seed(0)
    model = LoopLearner(design, Encoder.fit(design.encoding, [SEEN]), known)

    def scored(each, transformations):
        return each.speedups(each.features(SEEN), each.encoded(transformations))

    together = scored(model, known)
    assert together[0] != together[1]
    assert together == pytest.approx([scored(model, [one])[0] for one in known], abs=1e-5)
    assert scored(looplearner.read(model.content), known) == together


def test_a_loop_beyond_the_papers_length_is_ranked_within_its_space():
    body = "".join(f"a[j][i][{at}] += a[j][i][{at + 1}] * 3;" for at in range(16))
    loops = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)"
    source = f"void kernel(int n, float a[n][n][20]) {{ {loops} {{ {body} }} }}"
    listing = Listing.of(parse_nest(source))
    assert len(lex(listing.text)) > MAX_TOKENS

    result = tune(request(source, mode="static", ranker="looplearner", budget=20), Runner(), Observer())

    candidates = result.loops[0].candidates
    assert result.model.ranker == "looplearner"
    assert len({candidate.predicted for candidate in candidates}) > 1
    assert all(transformation_of(Schedule.parse(candidate.schedule), listing) for candidate in candidates)
