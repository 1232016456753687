"""Compare settings on validation data alone, every method with the same ones.

    python benchmarks/defaults.py pipelines/labelme.yaml --methods bn dn \
        --try "" "training.head_dropout=0.2" "training.width=256 training.polyak_decay=0"

The epoch is chosen on one half of the validation images and scored on the other, both ways round, so that a setting
gains nothing from a noisy curve.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from common import prepare, print_table

from whosaid.config import Config, load_config
from whosaid.evaluation import metrics
from whosaid.methods.table import METHODS
from whosaid.training.dataset import Dataset
from whosaid.training.examples import Examples
from whosaid.training.head_outputs import HEAD_OUTPUTS
from whosaid.training.loop import Validation
from whosaid.training.replicates import MethodFitter, replicate_seed, validation_of
from whosaid.training.trunks import SharedLayer, StoredOutputs


def cross_scored(target: np.ndarray, by_epoch: list[np.ndarray]) -> list[float]:
    """Error and NLL, averaged over twenty random halvings."""
    random, scores = np.random.default_rng(0), []
    for _ in range(20):
        halves = np.array_split(random.permutation(len(target)), 2)
        figures = [[(metrics.error(target[h], p[h]), metrics.nll(target[h], p[h])) for p in by_epoch] for h in halves]
        scores += [scored[choosing.index(min(choosing))] for choosing, scored in (figures, figures[::-1])]
    return np.mean(scores, axis=0).tolist()


def fit_and_score(
    config: Config, data: Dataset, fitter: MethodFitter, inputs: list[Examples], replicate: int
) -> list[float]:
    validation, by_epoch = validation_of(config, data, inputs[1]), []

    def remember(probabilities: np.ndarray) -> dict[str, float]:
        by_epoch.append(probabilities)
        return validation.score(probabilities)

    examples = inputs[0].joined(fitter.network.method.supervision(data.train))
    seed, averaging = replicate_seed(config.seed, replicate), METHODS[fitter.name].base is not None
    fitter.trainer.fit(examples, Validation(inputs[1], remember), seed, start_competes=averaging)
    return cross_scored(data.val.target, by_epoch)


def score_setting(config: Config, data: Dataset) -> list[str]:
    views = {"train": data.train.views, "val": data.val.views}
    stored: list[list[Examples]] = []
    cells = []
    for name in config.method_names():
        settings, averaging = config.training_for(name), METHODS[name].base is not None
        trunk = partial(StoredOutputs, data, settings.width) if averaging else partial(SharedLayer, data, settings)
        fitter, scores = MethodFitter(name, config, data, trunk, tf.distribute.get_strategy()), []
        for replicate in range(config.replicates):
            inputs = stored[replicate] if averaging else [split[0] for split in views.values()]
            scores.append(fit_and_score(config, data, fitter, inputs, replicate))
            if name == "dn":
                outputs = fitter.outputs(views, HEAD_OUTPUTS).values()
                stored.append([Examples(len(split[0]["probabilities"]), split[0]) for split in outputs])
        cells.append("{:.2f} / {:.3f}".format(*np.mean(scores, axis=0)))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--methods", nargs="+", default=["bn", "dn"])
    parser.add_argument(
        "--try", nargs="+", default=[""], dest="settings", help="each a space-separated list of KEY=VALUE"
    )
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    parser.add_argument("--cache", type=Path, default=Path("whosaid-output/cache"))
    arguments = parser.parse_args()
    for override in " ".join(arguments.settings).split():
        if not override.startswith(("training.", "averaging.", "per_method.")):
            parser.error(f"the data is prepared once, so {override} belongs under --set")
    common = [f"methods=[{','.join(arguments.methods)}]", "replicates=3", *arguments.overrides]
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(arguments.config, common)
        data = prepare(config, Path(scratch), arguments.cache.absolute())
        rows = [["validation error % / NLL", *config.method_names()]]
        for setting in arguments.settings:
            rows.append(
                [setting or "defaults", *score_setting(load_config(arguments.config, common + setting.split()), data)]
            )
            print(*rows[-1], sep="  ", flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
