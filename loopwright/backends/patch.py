"""Puts rewrites into the user's file, and says the difference as a unified diff."""

import difflib
from collections.abc import Iterable

from loopwright.backends.c import Rewrite
from loopwright.frontend.source import Source

_CONTEXT = 3


def rewritten(source: Source, rewrites: Iterable[Rewrite]) -> bytes:
    """Bytes outside the nests are untouched; inside, lines end as the file's do."""
    parts, done = [], 0
    for rewrite in sorted(rewrites, key=lambda rewrite: rewrite.site.start):
        site, text = rewrite.site, rewrite.text
        before = source.text[source.line_start(source.line(site.start)) : site.start]
        if text.startswith("#") and before.strip():
            text = "\n" + text
        elif site.text.startswith("#") and not before:
            text = site.indent + text
        parts += [source.data[done : source.byte_offset(site.start)]]
        parts += [text.replace("\n", source.newline(site.start)).encode("latin-1")]
        done = source.byte_offset(site.end)
    return b"".join([*parts, source.data[done:]])


def unified_diff(old: bytes, new: bytes, name: str) -> str:
    """For `patch -p1` and `git apply`. Bytes that are not UTF-8 are kept as surrogates."""
    before, after = (_lines(data) for data in (old, new))
    # The common ends are cut off first, since difflib is quadratic in what it is given.
    same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return ""
    skipped = max(0, same - _CONTEXT)
    tail = 0
    while tail < min(len(before), len(after)) - same and before[-1 - tail] == after[-1 - tail]:
        tail += 1
    end = -(tail - _CONTEXT) if tail > _CONTEXT else None
    before, after = before[skipped:end], after[skipped:end]
    path = name.lstrip("/") + "\t" * (" " in name)
    lines = [f"--- a/{path}\n", f"+++ b/{path}\n"]
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        lines.append(
            f"@@ -{skipped + old_start + 1},{old_end - old_start} +{skipped + new_start + 1},{new_end - new_start} @@\n"
        )
        for tag, a, b, c, d in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in before[a:b]]
            lines += [] if tag == "equal" else ["+" + line for line in after[c:d]]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)
