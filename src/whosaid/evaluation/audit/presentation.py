"""An audit in sentences, and as a page."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from whosaid.evaluation.audit.findings import Audit
from whosaid.evaluation.report.render import render

_TITLES = {
    "fleiss_kappa": "Fleiss's kappa",
    "weighted_fleiss_kappa": "Fleiss's kappa with quadratic weights",
    "gwet_ac1": "Gwet's AC1",
    "krippendorff_alpha": "Krippendorff's alpha ({level})",
}
_GRADERS_PRINTED, _GRADERS_SHOWN = 10, 200


def sentences(audit: Audit) -> Iterator[str]:
    """Of one question, or of the pooled ones."""
    for name, own in audit.agreement.items():
        undefined = "undefined, since it takes items with two graders, and two different answers"
        yield f"{_TITLES[name].format(level=audit.level)}: {format(own, '.3f') if own else undefined}."
    if compared := [own.minus_served for own in audit.graders.values() if own.minus_served]:
        name = next(iter(compared[0]))
        above, below = np.sum([(own.low > 0, own.high < 0) for row in compared if (own := row[name])], axis=0)
        better, worse = (above, below) if name == "mae" else (below, above)
        yield (
            f"Against the ground truth, the served model is better than {better:,} of {len(compared):,} graders and "
            f"worse than {worse:,}. No difference is shown for the other {len(compared) - above - below:,}."
        )
    for name, result in audit.replacement.items():
        examples = result.differs_most_on and f" It is furthest behind on {', '.join(result.differs_most_on)}."
        yield f"{name.capitalize() if name == audit.served else name} {result.verdict}{examples or ''}"
    if not audit.replacement:
        yield "No grader is declared a model in a column grader_kind, so none was tested as a replacement for a person."


def describe(audit: Audit) -> Iterator[str]:
    for name, own in audit.questions.items():
        yield from (f"Question {name}", *describe(own), "")
    yield from ["All questions together"] if audit.questions else []
    yield from sentences(audit)
    if audit.blocs:
        yield f"Some graders are not independent:{audit.blocs_in_words}"
    if measured := _measured(audit):
        yield f"Against the ground truth ({min(len(measured), _GRADERS_PRINTED)} of {len(measured):,} graders):"
    for name in measured[:_GRADERS_PRINTED]:
        figures = (f"{key} {own:.3f}" for key, own in audit.graders[name].against_truth.items() if own)
        yield f"  {name}, on {audit.graders[name].adjudicated_items:,} items: {', '.join(figures)}"


def _measured(audit: Audit) -> list[str]:
    """The models, and then those with the most adjudicated items."""
    ranks = {name: (own.kind != "model", -own.adjudicated_items) for name, own in audit.graders.items()}
    return [name for name in sorted(ranks, key=ranks.__getitem__) if audit.graders[name].adjudicated_items]


def _in_the_picture(audit: Audit) -> list[str]:
    """Graders who agree lie side by side, and so do the members of a bloc."""
    pairs = {(own.first, own.second): own.cohen_kappa.value for own in audit.pairs if own.cohen_kappa}
    place = {name: number for number, name in enumerate(dict.fromkeys(name for pair in pairs for name in pair))}
    apart = np.full((len(place), len(place)), 2.0)
    for (first, second), kappa in pairs.items():
        apart[place[first], place[second]] = apart[place[second], place[first]] = 1 - min(kappa, 1)
    for bloc in audit.blocs:
        inside = np.isin(list(place), bloc)
        apart[~np.outer(inside, inside)] += 2
    tree = linkage(apart[np.triu_indices(len(place), 1)], "average", optimal_ordering=True) if place else None
    return [] if tree is None else [list(place)[number] for number in leaves_list(tree)]


def section(audit: Audit) -> str:
    context = {"sentences": sentences(audit), "measured": _measured(audit), "most": _GRADERS_SHOWN}
    return render("audit.html.jinja", audit=audit, order=_in_the_picture(audit), **context)


def page(audit: Audit) -> str:
    sections = {name: section(own) for name, own in audit.questions.items()}
    sections["All questions together" if sections else ""] = section(audit)
    return render("audit_page.html.jinja", sections=sections)
