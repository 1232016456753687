"""Compare settings on validation data alone, every method with the same ones.

    python benchmarks/defaults.py pipelines/labelme.yaml --methods bn dn \
        --try "" "training.head_dropout=0.2" "training.width=256 training.polyak_decay=0"

The epoch is chosen on one half of the validation images and scored on the other, both ways round, so that a setting
gains nothing from a noisy curve.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import add_config_arguments, prepare
from processes import print_table

from whosaid.config import Config, load_config
from whosaid.config.method_registry import METHODS
from whosaid.evaluation import metrics
from whosaid.training.dataset import Dataset
from whosaid.training.devices import Devices, choose_devices
from whosaid.training.examples import Examples
from whosaid.training.fitter import MethodFitter
from whosaid.training.head_outputs import HEAD_OUTPUTS
from whosaid.training.loop import Validation


def cross_scored(target: np.ndarray, by_epoch: list[np.ndarray]) -> list[float]:
    """Error and NLL, averaged over twenty random halvings."""
    random, scores = np.random.default_rng(0), []
    for _ in range(20):
        halves = np.array_split(random.permutation(len(target)), 2)
        figures = [[(metrics.error(target[h], p[h]), metrics.nll(target[h], p[h])) for p in by_epoch] for h in halves]
        scores += [scored[choosing.index(min(choosing))] for choosing, scored in (figures, figures[::-1])]
    return np.mean(scores, axis=0).tolist()


def score_setting(config: Config, data: Dataset) -> list[str]:
    views = {"train": data.train.views, "val": data.val.views}
    stored: list[list[Examples]] = []
    cells = []
    for name in config.trained_methods():
        averaging = METHODS[name].base is not None
        fitter, scores = MethodFitter(name, config, data, Devices.single() if averaging else choose_devices(config)), []
        for replicate in range(config.replicates):
            train, val = stored[replicate] if averaging else [split[0] for split in views.values()]
            by_epoch: list[np.ndarray] = []
            fit = fitter.fit(
                replicate, fitter.examples(train, data.train), remembering(fitter.validation(val), by_epoch)
            )
            scores.append(cross_scored(data.val.target, by_epoch))
            if name == "dn" and config.method_names("averaging"):
                outputs = fitter.outputs(fit, views, HEAD_OUTPUTS).values()
                stored.append([Examples(len(split[0]["probabilities"]), split[0]) for split in outputs])
        cells.append("{:.2f} / {:.3f}".format(*np.mean(scores, axis=0)))
    return cells


def remembering(validation: Validation, by_epoch: list[np.ndarray]) -> Validation:
    def score(probabilities: np.ndarray) -> dict[str, float]:
        by_epoch.append(probabilities)
        return validation.score(probabilities)

    return Validation(validation.inputs, score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config_arguments(parser)
    parser.add_argument("--methods", nargs="+", default=["bn", "dn"])
    parser.add_argument(
        "--try", nargs="+", default=[""], dest="settings", help="each a space-separated list of KEY=VALUE"
    )
    arguments = parser.parse_args()
    for override in " ".join(arguments.settings).split():
        if not override.startswith(("training.", "averaging.", "per_method.", "augmentation.", "devices.")):
            parser.error(f"the data is prepared once, so {override} belongs under --set")
    common = [f"methods=[{','.join(arguments.methods)}]", "replicates=3", *arguments.overrides]
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(arguments.config, common)
        data = prepare(config, Path(scratch), arguments.cache)
        rows = [["validation error % / NLL", *config.trained_methods()]]
        for setting in arguments.settings:
            rows.append(
                [setting or "defaults", *score_setting(load_config(arguments.config, common + setting.split()), data)]
            )
            print(*rows[-1], sep="  ", flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
