"""The paper's six ways of turning a loop's tokens into vectors."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from gensim.models.fasttext import FastText, ft_ngram_hashes

from loopwright.frontend.c.lexer import lex
from loopwright.model.archive import Array
from loopwright.model.listing import TYPES, Listing

Encoding = Literal["fixed", "basic", "type-based", "renaming", "complex", "fasttext"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)
MAX_TOKENS = 250
Token = tuple[str, str]  # its type and its text

_FIXED_TOKENS, _NAMES, _COVERED, _MAGNITUDES = 1000, 40, 0.7, 64
_DIMENSIONS, _EPOCHS, _BUCKETS, _GRAMS = 100, 100, 1000, (3, 6)


def _integer(token: Token) -> int | None:
    base = {"INT_CONST_DEC": 10, "INT_CONST_HEX": 16, "INT_CONST_OCT": 8, "INT_CONST_BIN": 2}.get(token[0])
    return int(token[1].rstrip("uUlL"), base) if base else None


def _is_standard(token: Token) -> bool:
    return token[0] != "ID" and "_CONST" not in token[0] and "_LITERAL" not in token[0]


@dataclass(frozen=True)
class Encoder:
    encoding: Encoding
    words: tuple[str, ...]  # those with a place, or a vector, of their own
    arrays: Mapping[str, Array] = field(default_factory=dict)  # FastText's, for words and for their pieces

    @staticmethod
    def fit(encoding: Encoding, listings: Sequence[Listing]) -> "Encoder":
        loops = [lex(listing.text) for listing in listings]
        tokens = [token for loop in loops for token in loop]
        if encoding == "fasttext":
            sentences = [[text for _, text in loop] for loop in loops]
            settings = {"min_n": _GRAMS[0], "max_n": _GRAMS[1], "bucket": _BUCKETS, "min_count": 1}
            learned = FastText(sentences, vector_size=_DIMENSIONS, epochs=_EPOCHS, workers=1, **settings).wv
            arrays = {"words": learned.vectors, "pieces": learned.vectors_ngrams}
            return Encoder(
                encoding, tuple(learned.index_to_key), {k: v.astype(np.float16) for k, v in arrays.items()}
            )
        if encoding == "fixed":
            common = Counter(text for _, text in tokens).most_common(_FIXED_TOKENS)
            return Encoder(encoding, (*(text for text, _ in common), "<unknown>"))
        words = [*sorted({token[1] for token in tokens if _is_standard(token)}), "<id>", "<unknown>"]
        if encoding == "complex":
            names, covered = Counter(text for kind, text in tokens if kind == "ID"), 0
            for name, count in names.most_common():
                if covered < _COVERED * names.total():
                    words.append(name)
                covered += count
            return Encoder(encoding, (*words, *(f"<2^{power}>" for power in range(_MAGNITUDES))))
        if encoding == "type-based":
            words += [f"<{name}>" for name in TYPES]
        if encoding == "renaming":
            words += [f"<name {number}>" for number in range(_NAMES)]
        return Encoder(encoding, (*words, "<integer>"))

    @property
    def width(self) -> int:
        return _DIMENSIONS if self.encoding == "fasttext" else len(self.words)

    def windows(self, listing: Listing) -> Array:
        """A loop of more than MAX_TOKENS is cut into several; the last is padded with zeros."""
        tokens, places = lex(listing.text), {word: at for at, word in enumerate(self.words)}
        rows = np.zeros((MAX_TOKENS * max(1, math.ceil(len(tokens) / MAX_TOKENS)), self.width), np.float32)
        names = list(dict.fromkeys(text for kind, text in tokens if kind == "ID"))
        numbers = random.Random(listing.text).sample(range(_NAMES), min(len(names), _NAMES))
        renamed = {name: f"<name {number}>" for name, number in zip(names, numbers, strict=False)}
        for row, token in zip(rows, tokens, strict=False):
            text, integer = token[1], _integer(token)
            if self.encoding == "fasttext":
                pieces = self.arrays["pieces"][ft_ngram_hashes(text, *_GRAMS, _BUCKETS)]
                row[:] = self.arrays["words"][places[text]] if text in places else pieces.mean(axis=0)
            elif integer is not None and "<integer>" in places:
                # The value itself would swamp the other inputs.
                row[places["<integer>"]] = 1 + math.log10(1 + integer)
            else:
                wanted = [text]
                if integer is not None:
                    wanted.append(f"<2^{min(integer.bit_length(), _MAGNITUDES - 1)}>")
                elif token[0] == "ID":
                    wanted += [f"<{listing.types.get(text)}>", renamed.get(text, ""), "<id>"]
                row[next(places[word] for word in (*wanted, "<unknown>") if word in places)] = 1
        return rows.reshape(-1, MAX_TOKENS, self.width)
