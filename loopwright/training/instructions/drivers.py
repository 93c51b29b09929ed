"""A `main` that calls a generated nest once, at its own sizes, and prints the counters."""

import re

from loopwright.training.entry import Entry
from loopwright.training.instructions.counting import COUNTERS

_DECLARATION = re.compile(
    r"(?:const )?(?P<type>[\w ]+?) ?(?P<stars>\**)(?:restrict )?(?P<name>\w+)(?P<rows>\[.*)?"
)
_TEMPLATE = """\
#include <stdio.h>
#include <stdlib.h>
{declarations}
extern unsigned long {counters}[];
/* More room than any generated nest uses. Integers are 0 or 1, since they may be subscripts. */
#define ARRAY(T) ({{ T *made = calloc(128 << 20, 1); \\
    for (unsigned at = 0; at < 8192; at++) made[at] = (T)(0.5 + (at * 2654435761u >> 24) / 256.0); made; }})
#define ROWS(T) ({{ T **rows = malloc(sizeof *rows << 16), *all = ARRAY(T); \\
    for (unsigned row = 0; row < 1 << 16; row++) rows[row] = all + row * 16; (void *)rows; }})
int main(void) {{
    {function}({arguments});
    for (unsigned long at = 0; at < {counters}[1]; at++) printf("%lu\\n", {counters}[2 + at]);
    return 0;
}}
"""


def driver(entry: Entry) -> str | None:
    """Writes the `main`, or returns None if the nest's sizes cannot be passed. Global arrays stay zeros."""
    head = re.search(rf"^void {entry.function}\((.*?)\)\s*\{{", entry.source, re.MULTILINE | re.DOTALL)
    if not head or entry.files:
        return None
    before, unused = entry.source[: head.start()], dict(entry.args)
    structs = dict(re.findall(r"^(struct \w+) \{(.*?)\};", before, re.MULTILINE))

    def values(declarations: list[str], prefix: str) -> str:
        parts = [
            _DECLARATION.fullmatch(each.strip()) for each in declarations if each.strip() not in ("", "void")
        ]
        return ", ".join(value(part, prefix) if part else "0" for part in parts)

    def value(part: re.Match[str], prefix: str) -> str:
        kind, name = part["type"], prefix + part["name"]
        if not part["stars"] and not part["rows"]:
            return str(unused.pop(name, 0.75 if kind in ("float", "double") else 1))
        if "*" in structs.get(kind, ""):
            return f"&({kind}){{{values(structs[kind].split(';'), f'{name}->')}}}"
        if part["stars"] == "**":
            return f"ROWS({kind})"
        return f"(void *)ARRAY({'float' if kind in structs else kind})"

    arguments = values(head[1].split(","), "")
    if unused:
        return None
    kept = re.findall(r"^(?:#|struct \w+ \{).*", before, re.MULTILINE)
    declarations = "\n".join([*kept, f"void {entry.function}({head[1]});"])
    return _TEMPLATE.format(
        declarations=declarations, counters=COUNTERS, function=entry.function, arguments=arguments
    )
