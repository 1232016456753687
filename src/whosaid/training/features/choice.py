"""Which of several candidates encodes the items. They are compared on a sample of the training items' grades.

The measure is the likelihood of held-out grades through the annotator model. That of the plain mean opinion would
punish an encoder for making a model surer than the graders are.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from whosaid.config import Config
from whosaid.config.backbone_table import MULTILINGUAL_ENCODER
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.answer_fit import answer_consensus
from whosaid.consensus.em import anchored
from whosaid.consensus.kernel_em.labelled import separable
from whosaid.consensus.kernel_em.ridge import STRENGTHS, Ridge
from whosaid.consensus.kernel_em.stacking import stack
from whosaid.core import messages
from whosaid.core.errors import InputError
from whosaid.core.formats import digest
from whosaid.core.kernel_model import Kernel, Scaling
from whosaid.core.store import Entry, Kept
from whosaid.data.items import read_items
from whosaid.data.prepared import CandidateScore, EncoderChoice
from whosaid.data.snapshot import NO_LABEL, Snapshot, SnapshotManifest, locations_of
from whosaid.inference.encoder import EncoderSpec, joined
from whosaid.training.features.encoders import plan_encoder
from whosaid.training.features.model_files import DownloadError
from whosaid.training.keys import data_key, shared_settings, training_code

_FEWEST_SAMPLED, _MOST_SAMPLED = 1500, 10_000  # between them, a tenth of the graded items
_FEWEST_ITEMS = 20  # a question with fewer in the sample has no say
_STANDARD_ERRORS, _LEAST_GAIN = 2.0, 0.01  # what is clearly better; the gain is in nats an item
_ENGLISH = frozenset(
    "about and are at be but by for from had has have he his how it its my not of or our she that the their they "  # noqa: SIM905
    "this to very was we were what which who why with would you your".split()
)
_FOREIGN_SHARE = 0.2

Names = tuple[str, ...]  # of one candidate, or of a pair


@dataclass(frozen=True)
class GradedSample:
    """One question's part of the sample."""

    places: np.ndarray  # of its items in the sample
    units: np.ndarray  # items that share a number are held out together
    consensus: np.ndarray  # a row an item: the posterior of its classes, its rating, or its tags' probabilities
    evidence: np.ndarray | None = None  # for classes: the likelihood of each item's grades, scaled to sum to 1
    ordinal: bool = False

    def gains(self, ridge: Ridge) -> np.ndarray:
        """How much likelier each item's grades are with its held-out prediction than without an encoder, in nats."""
        centred = self.consensus - self.consensus.mean(axis=0)
        held_out = (ridge.held_out(centred, strength) for strength in STRENGTHS)
        scores = min(held_out, key=lambda own: ((own - centred) ** 2).sum())
        if self.evidence is None:
            return _log_gaussian(scores - centred) - _log_gaussian(centred)
        levels = np.flatnonzero(self.consensus.any(axis=0))
        posterior, scores, evidence = self.consensus[:, levels], scores[:, levels], self.evidence[:, levels]
        shares = (posterior.sum(axis=0) + 1) / (len(posterior) + len(levels))
        votes = [scores, np.broadcast_to(np.log(shares), scores.shape)]
        if self.ordinal:  # a Gaussian about the expected level
            votes.append(-((((scores + shares) @ levels)[:, None] - levels) ** 2))
        logits = np.tensordot(stack(votes, evidence)[0], votes, 1)
        return logsumexp(log_softmax(logits, axis=1), b=evidence, axis=1) - np.log(evidence @ shares)


def _log_gaussian(residuals: np.ndarray) -> np.ndarray:
    """Of each row's length, so that a question weighs the same however many tags it has."""
    squares = (residuals**2).sum(axis=1) + 1e-12
    return -(np.log(squares.mean()) + squares / squares.mean()) / 2


def _linear_ridge(embeddings: np.ndarray, units: np.ndarray) -> Ridge:
    deviation = embeddings.std(axis=0)
    scale = np.full(len(deviation), 1 / _spread(embeddings))
    scaling = Scaling(np.median(embeddings, axis=0), scale, np.where(deviation > 0, 2 * deviation, 1))
    landmarks = embeddings[: _FEWEST_SAMPLED if embeddings.shape[1] > _FEWEST_SAMPLED else 0]
    return Ridge(Kernel(scaling, scaling(landmarks).astype(np.float32), 0.0), embeddings, units)


def _spread(embeddings: np.ndarray) -> float:
    return float(np.sqrt(embeddings.var(axis=0).sum())) or 1.0


def compare(
    embeddings: Mapping[str, np.ndarray],
    questions: Sequence[GradedSample],
    earlier: Names = (),
    can_pair: Callable[[str, str], bool] = lambda first, second: True,
) -> EncoderChoice:
    """`embeddings` has each candidate's for the sample, and `earlier` names the last run's choice."""
    if not questions:
        name = next(iter(embeddings))
        return EncoderChoice(chosen={name: 1.0}, kept=(name,) == earlier, items=0, candidates=[])
    scales = {name: float(f"{1 / _spread(own):.2g}") for name, own in embeddings.items()}
    count = len(next(iter(embeddings.values())))
    unit = np.arange(count)
    for own in questions:  # named after its first item, which the questions agree on
        _, first_rows, number = np.unique(own.units, return_index=True, return_inverse=True)
        unit[own.places] = own.places[first_rows][number]
    unit = np.unique(unit, return_inverse=True)[1]

    def gains_of(names: Names) -> np.ndarray:
        """By unit, over all questions."""
        vectors = joined([embeddings[name] for name in names], [scales[name] for name in names])
        gains, ridges = np.zeros(count), {}
        for own in questions:
            if (items := own.places.tobytes() + own.units.tobytes()) not in ridges:
                ridges[items] = _linear_ridge(vectors[own.places], own.units)
            gains[own.places] += own.gains(ridges[items])
        return np.bincount(unit, gains)

    def standard_error(names: Names, other: Names) -> float:
        return float(np.std(gains[names] - gains[other]) * np.sqrt(len(gains[names]))) / count

    def lead(names: Names, other: Names) -> float:
        return float((gains[names] - gains[other]).sum()) / count

    def clearly_better(names: Names, other: Names) -> bool:
        return lead(names, other) > max(_STANDARD_ERRORS * standard_error(names, other), _LEAST_GAIN)

    gains: dict[Names, np.ndarray] = {(name,): gains_of((name,)) for name in embeddings}
    first, best = next(iter(gains)), max(gains, key=lambda names: gains[names].sum())
    chosen = best if lead(best, first) > standard_error(best, first) else first  # few grades leave the list's order
    pairs = [tuple(name for name in embeddings if name in (*chosen, other)) for other in embeddings]
    gains |= {pair: gains_of(pair) for pair in pairs if len(pair) == 2 and can_pair(*pair)}
    if clearly_better(best := max(gains, key=lambda names: gains[names].sum()), chosen):
        chosen = best
    if earlier and embeddings.keys() >= set(earlier):
        gains |= {} if earlier in gains else {earlier: gains_of(earlier)}
        chosen = chosen if clearly_better(chosen, earlier) else earlier
    scores = [
        CandidateScore(name=" + ".join(names), gain=own.sum() / count, error=standard_error(names, chosen))
        for names, own in gains.items()
    ]
    return EncoderChoice(
        chosen={name: scales[name] for name in chosen},
        kept=chosen == earlier,
        items=count,
        candidates=sorted(scores, key=lambda score: -score.gain),
    )


def _graded_rows(snapshot: Snapshot) -> dict[str, int]:
    """The training items that have a grade or a trusted label. By hash, so that copies count once."""
    rows = snapshot.rows("train")
    rows = rows[np.isin(rows, snapshot.grades["row"]) | (snapshot.images["label"].to_numpy()[rows] != NO_LABEL)]
    return dict(zip(snapshot.images["sha256"].take(rows).to_pylist(), rows, strict=True))


def _graded_sample(snapshot: Snapshot, rows: np.ndarray, places: np.ndarray, embeddings: np.ndarray) -> GradedSample:
    """The graders are measured on all training items. `embeddings` show the near-copies among these `rows`."""
    train, units = snapshot.rows("train"), separable(snapshot.units(rows, embeddings))
    own = np.searchsorted(train, rows)
    if snapshot.question.answer_type != "class":
        targets = answer_consensus(snapshot.question, *snapshot.answers(train), snapshot.skill).targets
        return GradedSample(places, units, targets[own].reshape(len(own), -1))
    items = snapshot.labelled_items(train, np.zeros((len(train), 0)))
    annotators = Annotators(items.votes, items.known)
    evidence = anchored(softmax(annotators.evidence(), axis=1), items.known)
    return GradedSample(places, units, annotators.posterior[own], evidence[own], items.votes.ordered)


def choose_encoder(config: Config, cache_uri: str, snapshot_dirs: Mapping[str, Path]) -> EncoderChoice | None:
    """One choice for all questions, whose snapshots are given by name. None where there is nothing to choose."""
    manifests = list(map(SnapshotManifest.load, snapshot_dirs.values()))
    if len(config.backbone.candidates(manifests[0].items.kind)) < 2:
        return None
    kept, key = Kept(cache_uri), digest(["choice of encoder", config.name])
    data = [data_key(config, manifest) for manifest in manifests]
    inputs, entry = digest([training_code(), data, shared_settings(config)]), kept.entry(key)
    earlier = EncoderChoice.model_validate(entry.facts["choice"]) if entry else None
    if entry and earlier and entry.facts["inputs"] == inputs and not (earlier.skipped or config.retrain.force):
        return earlier
    snapshots = list(map(Snapshot.load, snapshot_dirs.values()))
    choice = _compare_on_sample(config, cache_uri, snapshots, tuple(earlier.chosen) if earlier else ())
    if earlier and choice.kept:
        choice.chosen = earlier.chosen  # with its scales, so that the embeddings stay the same
    if not (earlier and earlier.chosen.keys() & choice.skipped.keys()):  # an outage does not end a choice
        kept.save(key, Entry(files={}, facts={"inputs": inputs, "choice": choice.model_dump()}))
    return choice


def _compare_on_sample(config: Config, cache_uri: str, snapshots: Sequence[Snapshot], earlier: Names) -> EncoderChoice:
    from whosaid.training.features.fill_cache import CachedItems  # Beam takes seconds to import

    graded = list(map(_graded_rows, snapshots))
    # By their hashes, so that most of the sample is the last run's, and in the cache.
    hashes = sorted(set().union(*graded))
    hashes = hashes[: np.clip(len(hashes) // 10, _FEWEST_SAMPLED, _MOST_SAMPLED)]
    sampled = [np.array([rows[sha] for sha in hashes if sha in rows], int) for rows in graded]
    traits = snapshots[0].manifest.items
    candidates = config.backbone.candidates(traits.kind)
    optional = traits.kind == "text" and not config.backbone.name and MULTILINGUAL_ENCODER not in earlier
    if optional and not any(map(is_foreign, map(_texts, snapshots, sampled))):
        del candidates[MULTILINGUAL_ENCODER]

    specs, cache_keys, skipped = {}, [], {}
    vectors: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, backbone in candidates.items():
        messages.progress(f"trying the encoder {name}")
        try:
            plan = plan_encoder(backbone, config.normalize, traits)
            cache_keys.append(PurePosixPath(plan.store(cache_uri)).parent.name)
        except DownloadError as error:
            skipped[name] = str(error)
            continue
        specs[name] = plan.spec
        for snapshot, rows in zip(snapshots, sampled, strict=True):
            items = CachedItems(config, cache_uri, snapshot, plan)
            found = items.embedded({"train": rows}, {"train": 1})
            for split, usable in found.rows.items():
                vectors[name].update(zip(items.hashes(usable), found.embeddings[split][:, 0], strict=True))
    if not specs:
        raise InputError(" ".join(skipped.values()))

    hashes = [sha for sha in hashes if all(sha in vectors[name] for name in specs)]
    embeddings = {name: np.array([vectors[name][sha] for sha in hashes]) for name in specs}
    first, questions = next(iter(embeddings.values())), []
    for snapshot, row_of in zip(snapshots, graded, strict=True):
        if len(places := np.flatnonzero([sha in row_of for sha in hashes])) >= _FEWEST_ITEMS:
            rows = np.array([row_of[hashes[place]] for place in places])
            questions.append(_graded_sample(snapshot, rows, places, first[places]))
    choice = compare(embeddings, questions, earlier, lambda one, other: _can_pair(specs[one], specs[other]))
    return choice.model_copy(update={"skipped": skipped, "cache_keys": cache_keys})


def _can_pair(first: EncoderSpec, second: EncoderSpec) -> bool:
    """A model prepares each item once."""
    return first.preparation == second.preparation and first.name != second.name


def _texts(snapshot: Snapshot, rows: np.ndarray) -> list[str]:
    contents = read_items(locations_of(snapshot.images.take(rows)), snapshot.manifest.items.form)
    return [content.decode() for _, content in contents]


def is_foreign(texts: Sequence[str]) -> bool:
    """Whether many lack English's commonest words. Bare keywords do too, which costs only a candidate's trial."""
    words = (re.findall(r"\w+", text[:1000].lower()) for text in texts)
    return sum(20 * sum(word in _ENGLISH for word in own) <= len(own) for own in words) > _FOREIGN_SHARE * len(texts)
