"""Shows training runs and evaluations to a person."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from loopwright.cli.report import Document, console, table

_SPEEDUPS = ("static", "dynamic", "static_all", "dynamic_all")
_CHOICES = {
    "first": "First choice",
    "top_five": "Best of five",
    "highest_five": "Of the five highest",
    "precision": "Real gains",
    "recall": "Loops advised",
    "static": "Static speedup",
}
_TABLE3 = {
    "training_accuracy": "Training",
    "accuracy": "Held out",
    **{
        f"{kind}_{name}": f"{kind.title()} {name}"
        for kind in ("speedup", "slowdown")
        for name in ("recall", "precision", "f1")
    },
}
_TABLE4 = {
    name: name.replace("_all", ", all loops").capitalize()
    for name in ("accuracy", "recall", "precision", *_SPEEDUPS)
}
_TABLE6 = {**dict(list(_TABLE3.items())[:4]), "loops": "Loops", "coverage": "Coverage"}
_PAPERS_OWN = "fasttext, compact, densenet"


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}x" if name in _SPEEDUPS else str(value) if name == "loops" else f"{value:.1%}"


def _show(out: Console, title: str, rows: Mapping[str, Document], columns: Mapping[str, str]) -> None:
    shown = table("", *columns.values(), numbers=columns.values())
    for name, figures in rows.items():
        shown.add_row(name, *(_figure(column, figures.get(column)) for column in columns))
    out.print(title, style="bold")
    out.print(shown, "", soft_wrap=False)


def _counted(data: Document) -> str:
    return "{nests} nests of {families} families, with {variants} variants".format(**data)


def show_evaluation(found: Document) -> None:
    out = console()
    out.print(f"Trained on {_counted(found['training'])}; LoopLearner for {found['epochs']} epochs.\n")
    for part in found.get("rankers", {}).values():
        _show(out, f"The whole space, on {_counted(part['data'])}", part["rankers"], _CHOICES)
    if "paper" not in found:
        return
    rankers = found["paper"]["rankers"]
    out.print(f"The paper's space, on {_counted(found['paper']['data'])}\n")
    _show(
        out,
        "Table 3: pairs of a loop and a transformation",
        {n: r["table3"] for n, r in rankers.items()},
        _TABLE3,
    )
    top = {f"{name}: top {k}": row for name, own in rankers.items() for k, row in own["table4"].items()}
    _show(out, "Table 4: the top k of each loop", top, _TABLE4)
    _show(out, f"Table 6: by sequence, for {_PAPERS_OWN}", rankers[_PAPERS_OWN]["table6"], _TABLE6)
    _show(
        out,
        "The speedup threshold, for the same",
        rankers[_PAPERS_OWN]["thresholds"],
        dict(list(_TABLE3.items())[2:]),
    )
    out.print("--json has the last two for every ranker.")


def show_run(run: Document) -> None:
    out = console()
    if run["model"] == "strategy":
        out.print(
            "Trained on {functions} functions, with {states} states and {builds} ports.".format(**run["data"])
        )
    else:
        _show(out, f"Trained on {_counted(run['data'])}. On held-out loops:", run["metrics"], _CHOICES)
    verdict = "now serves" if run["state"] == "serving" else "was not promoted for"
    out.print(f"Version {run['version']} {verdict} target '{run['target']}': {run['message']}.")


def show_versions(runs: Sequence[Document], shipped: str) -> None:
    out = console()
    numbers = ("Variants", "First choice", "Before")
    rows = table("Target", "Model", "Version", "State", "When (UTC)", *numbers, "Message", numbers=numbers)
    for run in runs:
        firsts = (
            _figure("first", run["metrics"].get(whose, {}).get("first")) for whose in ("candidate", "current")
        )
        when, variants = run["created"][:16].replace("T", " "), str(run["data"].get("variants", ""))
        rows.add_row(
            run["target"],
            run["model"],
            run["version"] or "",
            run["state"],
            when,
            variants,
            *firsts,
            run["message"],
        )
    if runs:
        out.print(rows, soft_wrap=False)
    out.print(f"The shipped model, {shipped}, serves every target that has no other.")
