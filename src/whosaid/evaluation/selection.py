"""Fits, calibrated, combined and chosen among on the validation split. Evaluation and tuning start here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from whosaid.config.learning import Learning
from whosaid.config.method_registry import ENSEMBLE, KERNEL_EM, METHODS, VOTE_REGRESSION
from whosaid.core.answer_model import OF_GRADERS, OF_TRUTH, Band
from whosaid.data.snapshot import Snapshot
from whosaid.evaluation.calibration import fit_temperature, likelihoods, weighted_members
from whosaid.evaluation.metrics import answer_losses, answer_metrics, loss_span
from whosaid.evaluation.scoring import Scorer, Scores, Targets, rank
from whosaid.evaluation.stored_fits import Fitted
from whosaid.inference.recipe import Member, Readout, Recipe

_FEWEST_RIVALS = 3  # among fewer, coming last says little


def best_replicate(validation: Sequence[Scores]) -> int:
    return min(range(len(validation)), key=lambda index: rank([validation[index]]))


def best_method(validation: Mapping[str, Sequence[Scores]]) -> str:
    """By the mean over replicates, which is steadier than the best single one. A full tie goes to the first.

    A binary method cannot give a grade, so it is chosen only when there is no other.
    """
    return min(validation, key=lambda name: ("error" not in validation[name][0], rank(validation[name])))


def clearly_better(right: np.ndarray, others_right: np.ndarray, rivals: int) -> bool:
    """A paired test over images at 5%, allowing for `right` being the best of `rivals`."""
    gain = right - others_right
    # One image's worth of doubt, so that a lead in a few images is never clear.
    standard_error = np.sqrt((gain.var() + 1 / len(gain)) / len(gain))
    return bool(gain.mean() > NormalDist().inv_cdf(1 - 0.05 / rivals) * standard_error)


_INTERVAL_POINTS = 41
ScoresByMethod = dict[str, list[dict[str, float | None]]]


class Candidates:
    """A recipe for every fit of the config's methods. Nothing here has a test label until `score` is given them."""

    def __init__(
        self, config: Learning, fits: Mapping[str, Sequence[Fitted]], targets: Targets, evidence: np.ndarray
    ) -> None:
        """`evidence` is [validation images, classes]: the likelihood of what is known of each under each class."""
        self.fits = {name: fits[name] for name in config.method_names() if name in fits}
        self.scorers = {name: Scorer(config, name, targets) for name in config.method_names()}
        self.val_target, self.evidence = targets.val, evidence
        self._settings = config.evaluation
        self.recipes = {
            name: [Recipe([self._member(name, [fit.replicate])]) for fit in fits] for name, fits in self.fits.items()
        }
        if ENSEMBLE in config.method_names() and (graded := [name for name in self.fits if not METHODS[name].binary]):
            self.recipes[ENSEMBLE] = [self._ensemble(graded)]
        joint = evidence * (targets.consensus.sum(axis=0) + 1)
        self._val_posterior = joint / joint.sum(axis=1, keepdims=True)
        # A network is chosen on the validation split alone, and learns nothing from it. Kernel EM is chosen by
        # cross-validation over every item, unless a tuned network has learned their grades into its embeddings.
        self.leader = ENSEMBLE if ENSEMBLE in self.recipes else None
        if KERNEL_EM in self.recipes and config.backbone.mode == "frozen":
            self.leader = KERNEL_EM

    @cached_property
    def validation(self) -> ScoresByMethod:
        return self.score("val", self.val_target)

    def probabilities(self, recipe: Recipe, split: str, shift: str = "test") -> np.ndarray:
        def of_fit(method: str, replicate: int) -> np.ndarray:
            return next(fit for fit in self.fits[method] if fit.replicate == replicate).probabilities(split)

        return recipe.probabilities(of_fit, shift)

    def _temperature(self, recipe: Recipe, method: str) -> float:
        """Under the correction that is served."""
        if not self._settings.calibrate:
            return 1.0
        return fit_temperature(self.probabilities(recipe, "val"), self.scorers[method].as_predicted(self.evidence))

    def _member(self, method: str, replicates: list[int]) -> Member:
        member = Member(method, replicates, {split: own.tolist() for split, own in self.scorers[method].shifts.items()})
        return replace(member, temperature=self._temperature(Recipe([member]), method))

    def _ensemble(self, methods: Sequence[str]) -> Recipe:
        members = [self._member(name, [fit.replicate for fit in self.fits[name]]) for name in methods]
        each = [likelihoods(self.probabilities(Recipe([member]), "val"), self.evidence) for member in members]
        recipe = Recipe(weighted_members(members, np.array(each)))
        return replace(recipe, temperature=self._temperature(recipe, ENSEMBLE))

    def score(self, split: str, target: np.ndarray) -> ScoresByMethod:
        return {
            name: [self.scorers[name].score(target, self.probabilities(recipe, split, split)) for recipe in recipes]
            for name, recipes in self.recipes.items()
        }

    def rightness(self, name: str, split: str, target: np.ndarray) -> np.ndarray:
        """For each image, as the mean over the method's replicates."""
        predicted = [self.probabilities(recipe, split, split).argmax(axis=1) for recipe in self.recipes[name]]
        return self.scorers[name].as_predicted(target)[np.arange(len(target)), predicted].mean(axis=0)

    def interval_of(self, name: str) -> str:
        """What the interval of a method's score holds. Classes have none."""
        return ""

    def _expected_rightness(self, name: str) -> np.ndarray:
        """On validation, against each image's true class as far as the model of the graders can tell it."""
        return self.rightness(name, "val", self._val_posterior)

    def choose(self) -> tuple[str, int]:
        """A method and the index of its recipe."""
        # Averaging weights that were fitted on validation look too good there. They compete only with their own base.
        fair = [name for name in self.recipes if not any(fit.details.fitted_on_val for fit in self.fits.get(name, ()))]
        validation = {name: self.validation[name] for name in (fair if len(fair) > 1 else self.recipes)}
        name = best_method(validation)
        if self.leader:
            graded = {own: rank(scores)[0] for own, scores in validation.items() if not METHODS[own].binary}
            name = against_leader(self.leader, {own: self._expected_rightness(own) for own in graded}, graded)
        return name, best_replicate(self.validation[name])


def against_leader(leader: str, rightness: Mapping[str, np.ndarray], errors: Mapping[str, float]) -> str:
    """The lowest of many errors is partly luck, so the leader stays unless it is clearly beaten, or comes last.

    `errors` are against the grades as given, where a model that corrects the graders seems worse than one that copies
    them. So they can end the leader's head start, but `rightness`, against the inferred classes, decides.
    """
    rivals, mean = [name for name in errors if name != leader], {name: own.mean() for name, own in rightness.items()}
    is_last = all(errors[name] < errors[leader] for name in rivals) or all(mean[name] > mean[leader] for name in rivals)
    if is_last and len(rivals) >= _FEWEST_RIVALS:
        return max(mean, key=mean.__getitem__)
    # The vote is the floor, and no lucky one of many.
    tried = {name: 1 if name == VOTE_REGRESSION else len(rivals) for name in rivals}
    better = [name for name in rivals if clearly_better(rightness[name], rightness[leader], tried[name])]
    return max(better, key=mean.__getitem__, default=leader)


class AnswerCandidates(Candidates):
    """For a rating or tags. Networks are calibrated on their bins, and every method is scored on the answer itself."""

    def __init__(
        self,
        config: Learning,
        fits: Mapping[str, Sequence[Fitted]],
        targets: Targets,
        evidence: np.ndarray,
        snapshot: Snapshot,
        val_rows: np.ndarray,
    ) -> None:
        super().__init__(config, {name: own for name, own in fits.items() if name != KERNEL_EM}, targets, evidence)
        self._question, self._adjudicated = snapshot.question, targets.adjudicated_validation
        answers, trusted = snapshot.answers(val_rows)
        self.val_target = np.where(np.isnan(trusted), answers.means(), trusted)
        held_out = (np.arange(len(trusted)), trusted) if self._adjudicated else (answers.item, answers.value)
        readout = Readout(snapshot.manifest.bin_means)
        recipes = {
            name: [self._with_interval(replace(recipe, readout=readout), *held_out) for recipe in own]
            for name, own in self.recipes.items()
        }
        if KERNEL_EM in fits:
            self.fits[KERNEL_EM] = fits[KERNEL_EM]
            recipes[KERNEL_EM] = [Recipe([Member(KERNEL_EM, [0], {})], direct=True)]
            self.leader = KERNEL_EM if config.backbone.mode == "frozen" else None
        self.recipes = {name: recipes[name] for name in config.method_names() if name in recipes}

    def _with_interval(self, recipe: Recipe, items: np.ndarray, ratings: np.ndarray) -> Recipe:
        if not (recipe.readout and (ends := self._question.range)):
            return recipe
        scores, points = self.probabilities(recipe, "val")[items, 0], np.linspace(*ends, _INTERVAL_POINTS)
        low, high = Band.of(scores, ratings - scores).around(points).T
        interval = [points, np.fmax(np.minimum(low, points), ends[0]), np.fmin(np.maximum(high, points), ends[1])]
        return replace(recipe, readout=replace(recipe.readout, interval=[own.tolist() for own in interval]))

    def score(self, split: str, target: np.ndarray) -> ScoresByMethod:
        return {
            name: [answer_metrics(self._question, self.probabilities(own, split, split), target) for own in recipes]
            for name, recipes in self.recipes.items()
        }

    def rightness(self, name: str, split: str, target: np.ndarray) -> np.ndarray:
        """As for classes, 1 less a hundredth of the loss."""
        predicted = (self.probabilities(recipe, split, split) for recipe in self.recipes[name])
        return 1 - np.mean([answer_losses(self._question, own, target) for own in predicted], axis=0) / 100

    def interval_of(self, name: str) -> str:
        if name == KERNEL_EM:
            return (self.fits[name][0].details.model_extra or {})["interval_of"]
        return "" if not self._question.range else OF_TRUTH if self._adjudicated else OF_GRADERS

    def _expected_rightness(self, name: str) -> np.ndarray:
        return 1 - (1 - self.rightness(name, "val", self.val_target)) * 100 / loss_span(self._question)
