"""The fits of one stage. A network that several methods predict from, or learn from, is trained once."""

from dataclasses import replace

import numpy as np

from whosaid.config import Config
from whosaid.config.method_registry import METHODS
from whosaid.core import messages
from whosaid.training.checkpoints import Checkpoint, Fit
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices
from whosaid.training.examples import Examples
from whosaid.training.fitter import MethodFitter

_GRADES_AT_ONCE = 65_536


class FamilyFits:
    def __init__(self, config: Config, data: Dataset, devices: Devices, cache_uri: str | None) -> None:
        self._config, self._data, self._devices, self._cache_uri = config, data, devices, cache_uri
        self._shared = {name for entry in METHODS.values() for name in (entry.trained_as, entry.teacher)}
        self._fitters: dict[str, MethodFitter] = {}
        self._examples: dict[str, Examples] = {}
        self._fits: dict[tuple[str, int], Fit] = {}
        self._checkpoints: list[tuple[str, Checkpoint | None]] = []

    def fitter(self, name: str) -> MethodFitter:
        if name not in self._fitters:
            self._fitters[name] = MethodFitter(name, self._config, self._data, self._devices, self._cache_uri)
        return self._fitters[name]

    def fit(self, name: str, replicate: int, hand_over: bool = False) -> Fit:
        """With `hand_over`, the fit stays in the cache, where a run on any devices finds it."""
        name = METHODS[name].trained_as or name
        if (name, replicate) in self._fits:
            return self._fits[name, replicate]
        handed_over = self.fitter(name).checkpoint(replicate, any_devices=True)
        if handed_over and (fit := handed_over.load()[0]).weights:
            messages.progress(f"{name}, replicate {replicate}: trained already, by `whosaid train`")
        else:
            fit = self._train(name, replicate)
            if handed_over and hand_over:
                handed_over.save(fit, [])
        if name in self._shared:
            self._fits[name, replicate] = fit
        return fit

    def _train(self, name: str, replicate: int) -> Fit:
        fitter, data = self.fitter(name), self._data
        if name not in self._examples:
            self._examples[name] = fitter.examples(data.train.views[0], data.train)
        examples = self._examples[name]
        if teacher := METHODS[name].teacher:
            examples = self._taught(examples, teacher, replicate)
        fit = fitter.fit(replicate, examples, fitter.validation(data.val.views[0]))
        self._checkpoints.append((name, fitter.checkpoint(replicate)))
        return fit

    def _taught(self, examples: Examples, teacher: str, replicate: int) -> Examples:
        """With the teacher's logits for each grade, from the pictures as they are, without augmentation."""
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
        return replace(examples, terms=replace(terms, columns={**terms.columns, "teacher": np.concatenate(logits)}))

    def release(self, name: str) -> None:
        """Free a finished method's network, unless others need it."""
        if name not in self._shared:
            self._fitters.pop(name, None)
            self._examples.pop(name, None)

    def remove_checkpoints(self, keep_shared: bool) -> None:
        for name, checkpoint in self._checkpoints:
            if checkpoint and not (keep_shared and name in self._shared):
                checkpoint.remove()
