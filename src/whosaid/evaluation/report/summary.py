"""The top of the report, which follows from the results alone, and so can be rendered again for a new champion.

What a run stores says only what happened: "was promoted". The copies at the top of an output folder say what holds now.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from whosaid.core import storage
from whosaid.core.form import Form
from whosaid.core.formats import read_json, write_json
from whosaid.evaluation.report.render import render
from whosaid.evaluation.results import TITLES, JointResults, Results, RunResults, parse_results
from whosaid.evaluation.served_figures import describe_serving

FILE = "report.html"
_DETAILS = "<nav>"  # with which the rest of the page begins, in every release


def write_page(folder: Path, results: RunResults, details: str, role: str | None = None) -> None:
    role = role or ("was promoted" if results.promotion.promoted else "was not promoted")
    context = {"headline": headline(results, role), "describe_serving": describe_serving, "finding": finding}
    page = render("summary.html.jinja", results=results, **context) + details
    storage.write_bytes(str(folder / FILE), page.encode(errors="replace"))


def joined_details(form: Form, details: Mapping[str, str]) -> str:
    """Each question's section has ids of its own."""
    ids = {name: form.part(Path(), name).name for name in details}
    sections = {name: re.sub(r'( id="| href="#)', rf"\g<1>{ids[name]}-", own) for name, own in details.items()}
    return render("questions.html.jinja", ids=ids, sections=sections)


def headline(results: RunResults, role: str) -> str:
    version = f"Version {results.mlflow.model_version}"
    if isinstance(results, JointResults):
        return f"{version}, which answers {', '.join(results.questions)}, {role}."
    return f"{version} ({results.selected}) {role}: it has {finding(results)}."


def finding(results: Results) -> str:
    tested, labels = results.registered["test"], results.adjudicated_labels
    metric = next(name for name in ("mae", "error", "binary_error") if name in tested)
    figure = (
        f"an MAE of {tested[metric]:.3g}" if metric == "mae" else f"{tested[metric]:.2f}% {metric.replace('_', ' ')}"
    )
    if tested.get("micro_f1") is not None:
        figure = f"a micro F1 of {tested['micro_f1']:.1f}% and {tested[metric]:.2f}% wrong ticks"
    sentence = f"{figure} on the test set"
    if (gated := results.promotion.comparison) and gated.luck and (lucky := tested.get(gated.metric)) is not None:
        sentence += f" ({TITLES[gated.metric]} to expect on new items: {lucky + gated.luck:.3g})"
    for baseline, difference in results.against_baseline.items():
        lead = f"is {abs(difference.value):.2f} {'' if metric == 'mae' else 'points '}{difference.outcome} than"
        sentence += f", which {'ties with' if difference.outcome == 'tie' else lead} the baseline {baseline}"
        if (more := labels.get(results.selected, 0) - labels.get(baseline, 0)) > 0:
            sentence += f". It learned from {more:,} adjudicated labels that {baseline} did not have"
    return sentence


def restate(folder: Path, name: str, champion: int | None, why: str = "") -> None:
    """`folder` has the model's results. `why` says how the champion changed since their run, if that is known."""
    if not (folder / "results.json").is_file():
        return
    stored = read_json(folder / "results.json")
    record, verdict = parse_results(stored).mlflow, stored["promotion"]
    if record.model_name != name:
        return
    version = record.model_version
    if verdict.get("current_champion", version if verdict["promoted"] else verdict["champion"]) != champion:
        at_the_time = verdict.get("gate_reason", verdict["reason"])
        now = why or (f"The champion has since become version {champion}." if champion else "There is no champion now.")
        verdict["was_champion"] = verdict["promoted"] or verdict.get("was_champion", False)
        verdict |= {"gate_reason": at_the_time, "reason": f"{now} The gate had said: {at_the_time}"}
    for own in (stored, *stored.get("questions", {}).values()):
        own["promotion"] |= {"promoted": version == champion, "current_champion": champion}
    former = "is no longer the champion" if verdict.get("was_champion") else None
    if (folder / FILE).is_file():
        details = "".join((folder / FILE).read_text("utf-8").partition(_DETAILS)[1:])
        write_page(folder, parse_results(stored), details, "is the champion" if version == champion else former)
    if (folder / "verdict.json").is_file():
        write_json(folder / "verdict.json", read_json(folder / "verdict.json") | verdict)
    write_json(folder / "results.json", stored)
