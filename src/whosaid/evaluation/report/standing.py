"""Keep an output folder true when the champion changes.

What a run stores says only what happened: "was promoted". The copies at the top of the folder also say what holds now.
"""

import html
import re
from pathlib import Path

from whosaid.core import storage
from whosaid.core.formats import read_json, write_json

PROMOTED, NOT_PROMOTED = "was promoted", "was not promoted"
_CHAMPION, _FORMER = "is the champion", "is no longer the champion"
_HEADING = re.compile(
    rf"(<h1>(?:Provisional\. )?Version \d+ \(.*?\) )({PROMOTED}|{NOT_PROMOTED}|{_CHAMPION}|{_FORMER})"
    r'(:.*?</h1>\s*(?:<p id="provisional">.*?</p>\s*)?<p>)[^<]*'
)
# Reports in format 1 of the results spoke in the present.
_EARLIER_REPORTS = (
    "runs/*/*/register/results/report.html",
    "runs/*/*/register/report",
    "artifacts/*/artifacts/report.html",
)


def restate(output: Path, shown: Path, name: str, champion: int | None, why: str = "") -> None:
    """`shown` has the model's results. `why` says how the champion changed since their run, if that is known."""
    if not (shown / "results.json").is_file():
        return
    results = read_json(shown / "results.json")
    version, verdict = results["mlflow"]["model_version"], results["promotion"]
    if results["mlflow"]["model_name"] != name:
        return
    if verdict.get("current_champion", version if verdict["promoted"] else verdict["champion"]) != champion:
        at_the_time = verdict.get("gate_reason", verdict["reason"]).replace("is the champion", "was the champion")
        now = why or (f"The champion has since become version {champion}." if champion else "There is no champion now.")
        verdict["was_champion"] = verdict["promoted"] or verdict.get("was_champion", False)
        verdict |= {"gate_reason": at_the_time, "reason": f"{now} The gate had said: {at_the_time}"}
    verdict |= {"promoted": version == champion, "current_champion": champion}
    role = _CHAMPION if verdict["promoted"] else _FORMER if verdict.get("was_champion") else NOT_PROMOTED
    _rewrite_heading(shown / "report.html", role, verdict["reason"])
    if (shown / "verdict.json").is_file():
        write_json(shown / "verdict.json", read_json(shown / "verdict.json") | verdict)
    write_json(shown / "results.json", results)
    for pattern in _EARLIER_REPORTS:
        for path in output.glob(pattern):
            _put_in_the_past(path)


def _rewrite_heading(path: Path, role: str, reason: str) -> None:
    if path.is_file():
        page = _HEADING.sub(
            lambda found: found[1] + role + found[3] + html.escape(reason), path.read_text("utf-8"), count=1
        )
        storage.write_bytes(str(path), page.encode())


def _put_in_the_past(path: Path) -> None:
    found = _HEADING.search(page := path.read_text("utf-8"))
    if found and found[2] == _CHAMPION:
        storage.write_bytes(str(path), (page[: found.start(2)] + PROMOTED + page[found.end(2) :]).encode())
