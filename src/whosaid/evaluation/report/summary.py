"""The top of the report, which follows from the results alone, and so can be rendered again for a new champion.

What a run stores says only what happened: "was promoted". The copies at the top of an output folder say what holds now.
"""

from pathlib import Path

from whosaid.core import storage
from whosaid.core.formats import read_json, write_json
from whosaid.evaluation.report.render import render
from whosaid.evaluation.results import Results
from whosaid.evaluation.served_figures import describe_serving

FILE = "report.html"
_DETAILS = "<nav>"  # with which the rest of the page begins, in every release


def write_page(folder: Path, results: Results, details: str, role: str | None = None) -> None:
    role = role or ("was promoted" if results.promotion.promoted else "was not promoted")
    context = {"headline": headline(results, role), "serving": describe_serving(results)}
    page = render("summary.html.jinja", results=results, **context) + details
    storage.write_bytes(str(folder / FILE), page.encode(errors="replace"))


def headline(results: Results, role: str) -> str:
    tested, labels = results.registered["test"], results.adjudicated_labels
    metric = "error" if "error" in tested else "binary_error"
    sentence = (
        f"Version {results.mlflow.model_version} ({results.selected}) {role}: it has {tested[metric]:.2f}% "
        f"{metric.replace('_', ' ')} on the test set"
    )
    for baseline, difference in results.against_baseline.items():
        lead = f"is {abs(difference.value):.2f} points {difference.outcome} than"
        sentence += f", which {'ties with' if difference.outcome == 'tie' else lead} the baseline {baseline}"
        if (more := labels.get(results.selected, 0) - labels.get(baseline, 0)) > 0:
            sentence += f". It learned from {more:,} adjudicated labels that {baseline} did not have"
    return f"{sentence}."


def restate(folder: Path, name: str, champion: int | None, why: str = "") -> None:
    """`folder` has the model's results. `why` says how the champion changed since their run, if that is known."""
    if not (folder / "results.json").is_file():
        return
    stored = read_json(folder / "results.json")
    record, verdict = Results.model_validate(stored).mlflow, stored["promotion"]
    if record.model_name != name:
        return
    version = record.model_version
    if verdict.get("current_champion", version if verdict["promoted"] else verdict["champion"]) != champion:
        at_the_time = verdict.get("gate_reason", verdict["reason"])
        now = why or (f"The champion has since become version {champion}." if champion else "There is no champion now.")
        verdict["was_champion"] = verdict["promoted"] or verdict.get("was_champion", False)
        verdict |= {"gate_reason": at_the_time, "reason": f"{now} The gate had said: {at_the_time}"}
    verdict |= {"promoted": version == champion, "current_champion": champion}
    former = "is no longer the champion" if verdict.get("was_champion") else None
    if (folder / FILE).is_file():
        details = "".join((folder / FILE).read_text("utf-8").partition(_DETAILS)[1:])
        write_page(
            folder, Results.model_validate(stored), details, "is the champion" if version == champion else former
        )
    if (folder / "verdict.json").is_file():
        write_json(folder / "verdict.json", read_json(folder / "verdict.json") | verdict)
    write_json(folder / "results.json", stored)
