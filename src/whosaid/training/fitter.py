"""One method on one data set: its network and its trainer."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from whosaid.config.learning import Learning
from whosaid.config.method_registry import METHODS
from whosaid.core.errors import InputError, RunError
from whosaid.evaluation.scoring import Scorer
from whosaid.training.dataset import Dataset, Examples, Outputs, Split, Views
from whosaid.training.devices import Devices
from whosaid.training.kept_fits import Checkpoint, Fit
from whosaid.training.layers import unbuilt_layers
from whosaid.training.loop import DivergedError, Trainer, Validation
from whosaid.training.network import Network, Predictor, assign
from whosaid.training.trunks import Embedding, FinetunedBackbone, SharedLayer, StoredOutputs, Trunk


def replicate_seed(seed: int, replicate: int) -> int:
    """The same for every method, so that replicates are paired."""
    return int(np.random.SeedSequence([seed, replicate]).generate_state(1)[0] >> 1)


def class_balanced(examples: Examples, n_classes: int) -> Examples:
    """Mean class balancing (Guan et al., Appendix G.2): class c weighs 1 / (K q_c)."""

    def weights(totals: np.ndarray) -> np.ndarray:
        return (totals.mean() / np.maximum(totals, 1)).astype(np.float32)

    if (target := examples.per_image.get("target")) is not None:
        return replace(examples, per_image={**examples.per_image, "target": target * weights(target.sum(axis=0))})
    assert examples.terms
    label, weight = examples.terms.columns["label"], examples.terms.columns["weight"]
    return examples.with_columns(weight=weight * weights(np.bincount(label, weight, n_classes))[label])


class MethodFitter:
    def __init__(self, name: str, config: Learning, data: Dataset, devices: Devices) -> None:
        self.name, self.settings = name, config.settings_for(name)
        self._config, self._data, self._devices = config, data, devices
        self.scorer = Scorer(config, name, data.targets)

    @cached_property
    def network(self) -> Network:
        return self._build_network(self._devices)

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.name, self.network, self.settings, self._devices)

    def _build_network(self, devices: Devices) -> Network:
        config, data, entry = self._config, self._data, METHODS[self.name]
        training = config.training_for(self.name)
        trunk: Trunk
        with devices.strategy.scope():
            if entry.base:
                trunk = StoredOutputs(data, data.width if data.streams_pictures else training.width)
            elif data.streams_pictures:
                trunk = FinetunedBackbone(data, training, config.backbone, config.augmentation, devices)
            else:
                trunk = (Embedding if entry.linear else SharedLayer)(data, training)
            method = entry.load()(data, self.settings, trunk.width)
            if unbuilt := unbuilt_layers(method):
                raise InputError(
                    f"{entry.code}: its {type(unbuilt[0]).__name__} layer has no weights yet. Call its `build` in "
                    "`__init__`, as docs/extending.md shows."
                )
            return Network(trunk, method)

    def examples(self, inputs: Examples, split: Split) -> Examples:
        supervision = self.network.method.supervision(split)
        balanced = self._config.training_for(self.name).class_balancing
        return inputs.joined(class_balanced(supervision, self._data.n_classes) if balanced else supervision)

    def validation(self, inputs: Examples) -> Validation:
        return Validation(inputs, lambda probabilities: self.scorer("val", self._data.val.target, probabilities))

    def fit(
        self,
        replicate: int,
        examples: Examples,
        validation: Validation,
        checkpoint: Checkpoint | None = None,
        epochs: int | None = None,
    ) -> Fit:
        seed, entry = replicate_seed(self._config.seed, replicate), METHODS[self.name]
        start_competes = bool(entry.base)
        try:
            return self.trainer.fit(examples, validation, seed, start_competes, checkpoint, epochs, replicate)
        except DivergedError as error:
            raise RunError(
                f"{self.name}, replicate {replicate}: {error}. Nothing is registered. "
                f"Lower its learning_rate (now {self.settings.learning_rate:g})."
            ) from error

    @cached_property
    def served(self) -> Predictor:
        """The network on one device in single precision, as it is exported. Stored predictions come from it."""
        if self._devices == Devices.single() and not METHODS[self.name].trained_as:
            return self.trainer.predictor
        return Predictor(self._build_network(Devices.single()), Devices.single().strategy)

    def outputs(self, fit: Fit, views: Views, names: tuple[str, ...] = ()) -> Outputs:
        """The fit's probabilities, and any other outputs named."""
        assign(self.served.network.variables, fit.weights)
        outputs = {
            split: [self.served(self.served.batches(view), view.count, ("probabilities", *names)) for view in inputs]
            for split, inputs in views.items()
        }
        if not all(np.isfinite(view["probabilities"]).all() for split in outputs.values() for view in split):
            raise RunError(f"{self.name} predicts NaN for some items. Nothing is registered. Lower its learning_rate.")
        return outputs
