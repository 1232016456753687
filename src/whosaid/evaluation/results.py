"""A run's results, as results.json has them and as a table. A field that a release lacked has a default.

Beside the evaluation stage's manifest lie:
served.npz     the chosen model's probabilities for each split, and the splits' rows of the snapshot
rightness.npz  each method's on each test item
"""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from whosaid.core.form import Form
from whosaid.core.formats import Manifest
from whosaid.data.prepared import EncoderChoice, Records
from whosaid.evaluation.metrics import BINARY_METRICS
from whosaid.evaluation.stored_fits import FitDetails
from whosaid.inference.decision import Decision
from whosaid.inference.recipe import Recipe

Figures = dict[str, float | None]  # by metric; None is undefined


class _Open(BaseModel):
    """Keeps the keys that no code reads."""

    model_config = ConfigDict(extra="allow")


class Summary(BaseModel):
    mean: float | None
    std: float | None
    replicates: list[float | None]

    @classmethod
    def of(cls, values: Sequence[float | None]) -> Self:
        if None in values:
            return cls(mean=None, std=None, replicates=list(values))
        numbers = np.array(values)
        return cls(mean=numbers.mean(), std=numbers.std(ddof=1) if len(values) > 1 else 0, replicates=list(values))


class OperatingPoint(_Open):
    """Shares are in percent and of the true class, and confidences are probabilities."""

    threshold: float
    target: float = 97
    confidence: float | None = None
    confidence_reached: float | None = None  # that the target is met on new data; None where none can be stated
    positives: float = 0  # a group counts once; an estimate, where validation has only grades
    adjudicated: bool = False  # else the true classes were inferred from the grades
    shared_mistakes: bool = False  # those were seen to be wrong where the model is
    specificity_cost: float | None = None  # against the threshold that meets the target half the time
    val: Figures
    test: Figures = {}
    test_intervals: dict[str, tuple[float, float] | None] = {}
    by_group: "OperatingPoint | None" = None
    column: str | None = None  # of the groups
    scores: str = ""  # the threshold in words, on a rating's scale


class DataCounts(_Open):
    classes: list[str]
    validation: str
    grades: int
    graders: int
    heads: int
    images: dict[str, int]
    excluded_images: dict[str, int]
    excluded_grades: dict[str, int]
    fingerprint: str
    fingerprints: dict[str, str]


class Evaluated(_Open):
    """The part of the results that the evaluation stage knows."""

    methods: dict[str, dict[str, dict[str, Summary]]]  # by method, split and metric
    provisional: bool = False
    selected: str
    leader: str | None = None
    selected_replicate: int
    ensemble: dict[str, float]
    registered: dict[str, Figures]
    referral: OperatingPoint | None
    interval_of: str = ""  # what a rating's interval holds
    adjudicated_labels: dict[str, int] = {}
    reused: list[str] = []
    skipped: dict[str, str]
    encoder_choice: EncoderChoice | None = None
    undefined: dict[str, str]
    data: DataCounts
    consensus: dict[str, Any]
    warnings: list[str]


class AbstentionCounts(BaseModel):
    images: int
    abstained: int
    reasons: dict[str, int]


class Abstentions(_Open):
    ungradable_learned: bool
    test: AbstentionCounts


class Served(Evaluated):
    """With what the served decisions come to on the test set."""

    abstention: Abstentions | None = None
    problems: list[str] = []


class MlflowRecord(BaseModel):
    experiment_id: str
    run_id: str
    method_runs: dict[str, str]
    model_name: str
    model_version: int


class Registered(Served):
    model_uri: str
    code_version: str
    encoder: dict[str, str | None] = {}
    mlflow: MlflowRecord


class Guard(BaseModel):
    """A served share, in percent, that must not get significantly worse."""

    challenger: float
    champion: float
    p_value: float
    failed: bool


class Comparison(BaseModel):
    metric: str
    images: int
    images_left_out: int = 0  # one of the models learned from them, or from their group
    challenger: float
    champion: float
    p_value: float = 1
    upper_bound: float
    margin: float
    confidence: float
    better: bool = False
    worse: bool = False
    guards: dict[str, Guard] = {}
    versions_tried: int = 1  # against this champion, the challenger included
    luck: float = 0  # how much of the challenger's lead may come from being the best of those

    @property
    def passed(self) -> bool:
        if self.margin > 0:
            return self.better or self.upper_bound <= self.margin
        return self.better and (self.margin == 0 or self.upper_bound <= self.margin)


class Floor(BaseModel):
    floor: float
    value: float | None


class Verdict(Manifest):
    FORMAT = "verdict"

    version: int | None = None
    passed: bool = False  # the gate
    promoted: bool = False
    reason: str
    objections: list[str] = []  # noqa: RUF012 - what speaks against it, other than not being shown to be better
    champion: int | None  # the version that was compared
    current_champion: int | None = None
    comparable: bool = True
    comparison: Comparison | None = None
    floors: dict[str, Floor] = {}  # noqa: RUF012
    anchor: int | None = None  # the earlier champion that this version passed only by the margin
    final: bool = True  # false where the comparison has to be made again


class Interval(BaseModel):
    value: float
    low: float
    high: float

    @property
    def outcome(self) -> Literal["better", "worse", "tie"]:
        """Of a difference in error."""
        return "better" if self.high < 0 else "worse" if self.low > 0 else "tie"


class _Outcome(_Open):
    """How a run ended."""

    news: dict[str, Any]
    promotion: Verdict
    problems: list[str] = []

    @property
    def reason_besides_problems(self) -> str:
        """For where those are listed anyway."""
        return reduce(lambda text, problem: text.replace(f"{problem} ", ""), self.problems, self.promotion.reason)


class Results(_Outcome, Registered):
    against_baseline: dict[str, Interval] = {}

    @property
    def by_prefix(self) -> dict[str, "Results"]:
        return {"": self}


class JointResults(_Outcome):
    """Of several questions."""

    questions: dict[str, Results]
    left_out: dict[str, str]
    provisional: bool
    model_uri: str
    code_version: str
    mlflow: MlflowRecord

    @property
    def by_prefix(self) -> dict[str, Results]:
        """By the words that precede a question's figures."""
        return {f"{name}: ": own for name, own in self.questions.items()}

    @classmethod
    def of(cls, form: Form, questions: dict[str, Results], verdict: Verdict) -> Self:
        first = questions[form.names[0]]
        runs = {form.prefix(n) + m: run for n, own in questions.items() for m, run in own.mlflow.method_runs.items()}
        problems = [f"{name}: {text}" for name, own in questions.items() for text in own.problems]
        return cls(
            **first.model_dump(include={"news", "model_uri", "code_version", "encoder"}),
            questions=questions,
            left_out=form.left_out,
            provisional=all(own.provisional for own in questions.values()),
            mlflow=first.mlflow.model_copy(update={"method_runs": runs}),
            promotion=verdict,
            problems=problems + [f"The question {name} is left out: {why}" for name, why in form.left_out.items()],
        )


RunResults = Results | JointResults


def parse_results(stored: dict[str, Any]) -> RunResults:
    return (JointResults if "questions" in stored else Results).model_validate(stored)


class MethodTraining(BaseModel):
    best: int
    fits: list[FitDetails]


class StoredEvaluation(Manifest):
    FORMAT = "evaluation"

    results: Evaluated
    training: dict[str, MethodTraining]
    heads: Records
    recipes: dict[str, list[Recipe]]
    served: Decision
    embeddings: str | None = None  # where the chosen model's first network keeps its own, if it is fine-tuned

    @property
    def method(self) -> str:
        return self.results.selected

    @property
    def replicate(self) -> int:
        return self.results.selected_replicate

    @property
    def recipe(self) -> Recipe:
        return next(own for own in self.recipes[self.method] if self.replicate in own.members[0].replicates)


def served_test_probabilities(evaluation_dir: Path) -> tuple[np.ndarray, np.ndarray]:
    """The usable test rows of the snapshot, and the chosen model's probabilities for them."""
    with np.load(evaluation_dir / "served.npz") as stored:
        return stored["test_rows"], stored["test"]


TITLES = {
    "error": "error %",
    "binary_error": "binary error %",
    "binary_auc": "binary AUC %",
    "spec_at_97_sens": "spec@97%sens",
    "nll": "NLL",
    "ece": "ECE %",
    "qwk": "kappa %",
    "micro_f1": "micro F1 %",
    "macro_f1": "macro F1 %",
    "average_precision": "average precision %",
    "mae": "MAE",
    "rounded_mae": "rounded MAE",
    "rmse": "RMSE",
    "correlation": "correlation",
    "rank_correlation": "rank correlation",
    "coverage": "in interval %",
}


def cell(summary: Summary | None, metric: str) -> str:
    if summary is None:
        return "-"
    if summary.mean is None:
        return "undefined"
    digits = 2 if "%" in TITLES[metric] else 3
    spread = f" ± {summary.std:.{digits}f}" if len(summary.replicates) > 1 else ""
    return f"{summary.mean:.{digits}f}{spread}"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def format_table(results: Evaluated | JointResults) -> str:
    if isinstance(results, JointResults):
        return "\n\n".join(f"{name}\n{format_table(own)}" for name, own in results.questions.items())
    methods, lines = results.methods, []
    if {"bn", "bn-binary"} <= methods.keys():  # the paper's Table 5
        rows = [[TITLES[m], *(cell(methods[own]["test"][m], m) for own in ("bn-binary", "bn"))] for m in BINARY_METRICS]
        lines += [*aligned([["baseline trained with", "binary loss", "all classes"], *rows]), ""]
    metrics = [metric for metric in TITLES if any(metric in method["test"] for method in methods.values())]
    first = "mae" if "mae" in metrics else "error"
    rows = [["method", f"val {TITLES[first]}", *(TITLES[metric] for metric in metrics)]]
    for name, method in methods.items():
        cells = [cell(method["val"].get(first), first), *(cell(method["test"].get(m), m) for m in metrics)]
        rows.append([f"{name} *" if name == results.selected else name, *cells])
    lines += [
        f"Scores on {results.data.images['test']:,} test items, mean ± standard deviation over replicates",
        *aligned(rows),
        f"* {describe_choice(results)}",
    ]
    for reason in dict.fromkeys(results.skipped.values()):
        lines.append(f"Skipped {', '.join(name for name, own in results.skipped.items() if own == reason)}: {reason}")
    lines += [f"{metric} is undefined: {reason}" for metric, reason in results.undefined.items()]
    if results.provisional:
        lines.append("Provisional: the test labels are the graders' own consensus, since there is no data.reference")
    return "\n".join(lines)


def describe_choice(results: Evaluated) -> str:
    name, methods = results.selected, results.methods
    if len(methods) == 1:
        return f"{name} is the only method"
    metric = next(iter(methods[name]["val"]))
    errors = {own: scores["val"][metric].mean or 0 for own, scores in methods.items() if metric in scores["val"]}
    if not (ahead := sum(error < errors[name] - 1e-6 for error in errors.values())):
        return f"validation prefers {name}"
    place = f"Its validation error ranks {ahead + 1} of {len(errors)}"
    if name == results.leader:
        return f"{name} is the default choice. {place}, but no other method is shown to be better"
    return f"{name} was chosen. {place}, but no other method's lead holds up"
