"""Shows training runs and evaluations to a person."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from loopwright.cli.output import Document, console, minute, table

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
_THRESHOLDS = dict(list(_TABLE3.items())[2:])
_PAPERS_OWN = "fasttext, compact, densenet"


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}x" if name in _SPEEDUPS else str(value) if name == "loops" else f"{value:.1%}"


def _show(out: Console, title: str, rows: Mapping[str, Document], columns: Mapping[str, str]) -> None:
    cells = [
        {"": name} | {heading: _figure(key, figures.get(key)) for key, heading in columns.items()}
        for name, figures in rows.items()
    ]
    out.print(title, style="bold")
    out.print(table(cells, columns.values()), "", soft_wrap=False)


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
    pairs = {name: own["table3"] for name, own in rankers.items()}
    _show(out, "Table 3: pairs of a loop and a transformation", pairs, _TABLE3)
    top = {f"{name}: top {k}": row for name, own in rankers.items() for k, row in own["table4"].items()}
    _show(out, "Table 4: the top k of each loop", top, _TABLE4)
    _show(out, f"Table 6: by sequence, for {_PAPERS_OWN}", rankers[_PAPERS_OWN]["table6"], _TABLE6)
    _show(out, "The speedup threshold, for the same", rankers[_PAPERS_OWN]["thresholds"], _THRESHOLDS)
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
    if runs:
        out.print(table(list(map(_run_row, runs)), ("Variants", "First choice", "Before")), soft_wrap=False)
    out.print(f"The shipped model, {shipped}, serves every target that has no other.")


def _run_row(run: Document) -> dict[str, str]:
    return {
        "Target": run["target"],
        "Model": run["model"],
        "Version": run["version"] or "",
        "State": run["state"],
        "When (UTC)": minute(run["created"]),
        "Variants": str(run["data"].get("variants", "")),
        "First choice": _figure("first", run["metrics"].get("candidate", {}).get("first")),
        "Before": _figure("first", run["metrics"].get("current", {}).get("first")),
        "Message": run["message"],
    }
