"""From a `Dataset` to fits. A network that several methods predict from, or learn from, is trained once."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from pydantic_core import to_jsonable_python

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.core.formats import packed
from whosaid.evaluation.stored_fits import FitDetails, Fitted
from whosaid.training.cross_validation import Choice, Search, with_settings
from whosaid.training.dataset import HEAD_OUTPUTS, Dataset, Examples, Outputs, Split, Views, mean_probabilities
from whosaid.training.devices import Devices
from whosaid.training.fit_writer import Trained
from whosaid.training.fitter import MethodFitter
from whosaid.training.kept_fits import Checkpoint, Fit, KeptFits

_GRADES_AT_ONCE = 65_536
_MIN_USABLE_SHARE = 0.1


class MethodFits:
    """Without `kept`, nothing touches a file. `head_outputs` gives those of a base that another task has trained."""

    def __init__(
        self,
        config: Learning,
        data: Dataset,
        devices: Devices,
        kept: KeptFits | None = None,
        head_outputs: Callable[[str, int], Outputs] | None = None,
    ) -> None:
        self._config, self._data, self._devices, self._kept = config, data, devices, kept
        self._head_outputs = head_outputs or (lambda name, n: self.trained(name, n, HEAD_OUTPUTS).outputs)
        self._shared = {name for entry in METHODS.loaded() for name in (entry.base, entry.trained_as, entry.teacher)}
        self._fitters: dict[str, MethodFitter] = {}
        self._choices: dict[str, Choice] = {}
        self._searched: dict[str, MethodFitter] = {}  # those that train with the chosen settings
        self._examples: dict[str, Examples] = {}
        self._fits: dict[tuple[str, int], Fit] = {}

    def fitter(self, name: str) -> MethodFitter:
        if name not in self._fitters:
            devices = Devices.single() if METHODS[name].base else self._devices  # averaging is too small to share out
            self._fitters[name] = MethodFitter(name, self._config, self._data, devices)
        return self._fitters[name]

    def fit(self, name: str, replicate: int) -> Fit:
        if (name, replicate) in self._fits:
            return self._fits[name, replicate]
        kept, devices = self._kept, self._devices
        if kept is None:
            fit = self._train(name, replicate, None)
        elif earlier := kept.load_fit(name, replicate):
            fit = earlier
        else:
            checkpoint = kept.checkpoint(name, replicate, [devices.count, devices.precision], devices.is_chief)
            fit = self._train(name, replicate, checkpoint)
            if devices.is_chief:
                kept.keep_fit(name, replicate, fit)
                checkpoint.remove()
        if name in self._shared:
            self._fits[name, replicate] = fit
        return fit

    def trained(self, method: str, replicate: int, names: tuple[str, ...] = ()) -> Trained:
        fit, fitter = self.fit(method, replicate), self.fitter(method)
        outputs, network = fitter.outputs(fit, self.views(method, replicate), names), fitter.served.network
        details = FitDetails(
            method=method,
            replicate=replicate,
            settings=to_jsonable_python(dict(fitter.settings)) | fit.searched,
            fitted_on_val=bool(METHODS[method].base) and _items_to_weigh_on(self._data, [])[0] == "val",
            best_epoch=fit.best_epoch,
            curve=fit.curve,
            **network.method.facts(),  # `outputs` has given it this fit's weights
        )
        return Trained(packed(*fit.weights), outputs, details, network.export)

    def fitted(self, method: str, replicate: int) -> Fitted:
        trained = self.trained(method, replicate)
        return Fitted(trained.details, mean_probabilities(trained.outputs).__getitem__)

    def release(self, name: str) -> None:
        """Free a finished method's network, unless others need it."""
        if name not in self._shared:
            self._fitters.pop(name, None)
            self._searched.pop(name, None)
            self._examples.pop(name, None)

    def views(self, name: str, replicate: int) -> Views:
        """What the method's network reads."""
        if not (base := METHODS[name].base):
            return {key: split.views for key, split in self._data.splits.items()}
        return {
            split: [Examples(len(self._data.splits[split]), {key: view[key] for key in HEAD_OUTPUTS}) for view in views]
            for split, views in self._head_outputs(base, replicate).items()
        }

    def _train(self, name: str, replicate: int, checkpoint: Checkpoint | None) -> Fit:
        entry, data = METHODS[name], self._data
        if entry.trained_as:
            return self.fit(entry.trained_as, replicate)
        choice, views = self._choice(name, replicate), self.views(name, replicate)
        fitter = self.fitter(name)
        if choice.settings:
            if name not in self._searched:
                config = with_settings(self._config, name, choice.settings)
                self._searched[name] = MethodFitter(name, config, data, self._devices)
            fitter = self._searched[name]
        warnings: list[str] = []
        if entry.base:
            split_name, split, usable = _items_to_weigh_on(data, warnings)
            examples = fitter.examples(views[split_name][0], split).of_items(usable)
        else:
            if name not in self._examples:
                self._examples[name] = fitter.examples(views["train"][0], data.train)
            examples = self._examples[name]
        if entry.teacher:
            examples = self._taught(examples, entry.teacher, replicate)
        fit = fitter.fit(replicate, examples, fitter.validation(views["val"][0]), checkpoint, choice.epochs)
        return replace(fit, searched=choice.settings, warnings=warnings)

    def _choice(self, name: str, replicate: int) -> Choice:
        """A student's trial would need a teacher for each fold, so it takes what was chosen for its teacher."""
        entry, config, kept = METHODS[name], self._config, self._kept
        if entry.base or not Search.applies(config, self._data, name):
            return Choice({})
        if entry.teacher:
            return self._choice(entry.teacher, replicate)
        if name not in self._choices:
            remember = partial(kept.trial, name) if kept else lambda _, run: run()
            self._choices[name] = self._search.choose(name, remember, backwards=replicate % 2 == 1)
        return self._choices[name]

    @cached_property
    def _search(self) -> Search:
        return Search(self._config, self._data)

    def _taught(self, examples: Examples, teacher: str, replicate: int) -> Examples:
        """With the teacher's logits for each grade, from the items as they are, without augmentation."""
        fitter, terms = self.fitter(teacher), examples.terms
        assert terms
        outputs = fitter.outputs(self.fit(teacher, replicate), {"train": self._data.train.views}, ("representation",))
        phi, image, logits = outputs["train"][0]["representation"], terms.image, []
        for start in range(0, len(image), _GRADES_AT_ONCE):
            part = slice(start, start + _GRADES_AT_ONCE)
            first, last = image[part][[0, -1]]
            batch = {"representation": phi[first : last + 1], "term_image": image[part] - first}
            batch |= {f"term_{name}": column[part] for name, column in terms.columns.items()}
            logits.append(fitter.served.network.method.grade_logits(batch).numpy())
        return examples.with_columns(teacher=np.concatenate(logits))


def _items_to_weigh_on(data: Dataset, warnings: list[str]) -> tuple[str, Split, np.ndarray]:
    """An item that every head graded leaves no head to predict it."""
    opinions = data.train.opinions
    graded = np.unique(opinions.image * data.n_heads + opinions.columns["head"]) // data.n_heads
    usable = np.bincount(graded, minlength=len(data.train)) < data.n_heads
    if usable.mean() >= _MIN_USABLE_SHARE:
        return "train", data.train, usable
    warnings.append(
        f"every head graded {(~usable).sum():,} of {len(usable):,} training items, so the averaging weights are "
        "fitted on the validation split, where these methods look too good to be chosen over others."
    )
    # No head was trained on a validation item, so none has to be left out.
    return "val", replace(data.val, opinions=opinions.none_for(len(data.val))), np.ones(len(data.val), dtype=bool)
