"""The monitor's false alarms and its power, on batches of 100 items that the model and its profiles never saw.

    python benchmarks/drift.py pipelines/labelme.yaml [--embeddings FILE.npz] [--batches 100]

The config's reference must give every item's true class. Each round deals the items anew into training, validation,
test and later ones, and fits a logistic regression and the abstention on the training items' true classes.
"""

import argparse
import io
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from whosaid.cli.options import add_config
from whosaid.config import load_config
from whosaid.data.items import read_items
from whosaid.data.screening import screen_items
from whosaid.evaluation.abstention_fitting import Embedded, fit_abstention
from whosaid.evaluation.drift.checks import compare
from whosaid.evaluation.drift.profile import TRAITS, Profile, appearance_of
from whosaid.inference.classifier import ClassifierManifest
from whosaid.inference.decode import encode_png
from whosaid.inference.encoder import EncoderSpec
from whosaid.training.features.encoders import loaded_encoder

DARKER = (0.5, 0.25)
DARKENED_ITEMS, ROUNDS, MOST_ITEMS = 60, 10, 3000


def darkened(content, factor):
    picture = ImageEnhance.Brightness(Image.open(io.BytesIO(content)).convert("RGB")).enhance(factor)
    return encode_png(np.asarray(picture))


class Items:
    """Darkened copies of the first few follow the others, as further rows."""

    def __init__(self, config, stored):
        reference = pd.read_csv(config.data.reference, dtype=str).set_index("image_id")["grade"]
        known = {}
        if stored:
            with np.load(stored) as arrays:
                known = dict(zip(arrays["image_id"].tolist(), arrays["embedding"], strict=True))
        ids = [name for name in reference.sample(frac=1, random_state=0).index if not known or name in known]
        screened = screen_items(config.data, dict.fromkeys(ids[:MOST_ITEMS], "train"))
        ids = [name for name in ids[:MOST_ITEMS] if name in screened.usable]
        contents = dict(read_items((screened.usable[name].location for name in ids), screened.traits.form))
        files = [contents[screened.usable[name].location] for name in ids]
        self.count, self.dark = len(ids), {}
        self.labels = np.unique(reference[ids], return_inverse=True)[1]
        self.mixed_units = screened.traits.form.kind == "features"
        are_pictures = screened.traits.form.kind == "image"
        for factor in DARKER if are_pictures else ():
            self.dark[factor] = np.arange(len(files), len(files) + DARKENED_ITEMS)
            files += [darkened(content, factor) for content in files[:DARKENED_ITEMS]]
        vectors = [known[name] for name in ids] if known else []
        self.appearance = np.zeros((0, len(TRAITS)))
        if len(vectors) < len(files):
            with loaded_encoder(config.backbone, config.normalize, screened.traits) as (spec, embed):
                prepared = [spec.prepare(content) for content in files]
                waiting = iter(prepared[len(vectors) :])
                while batch := list(islice(waiting, spec.batch_size)):
                    vectors += list(embed(batch)[:, 0])
            if are_pictures:
                self.appearance = appearance_of(prepared)
        self.embeddings = np.array(vectors, np.float32)


class Model:
    def __init__(self, items, unseen, random):
        self.items = items
        is_seen = ~np.isin(items.labels, unseen)
        # The darkened items' originals are always among the later ones.
        free = random.permutation(np.flatnonzero(is_seen & (np.arange(items.count) >= DARKENED_ITEMS)))
        used = min(1500, int(0.7 * len(free)))
        train, val, test, self.later = np.split(free, [int(0.6 * used), int(0.7 * used), used])
        self.unseen = np.flatnonzero(~is_seen)
        vectors = items.embeddings
        head = make_pipeline(StandardScaler(), LogisticRegression(C=0.01)).fit(vectors[train], items.labels[train])
        probabilities = head.predict_proba(vectors)
        embedded = Embedded(vectors[train], np.arange(len(train)), vectors[val], vectors[:0], False, items.mixed_units)
        self.abstains = fit_abstention(embedded, 2).reasons(vectors) != ""
        self.grades = probabilities.argmax(axis=1)
        classes = [str(name) for name in head.classes_]
        self.refers = (probabilities[:, : len(classes) // 2].sum(axis=1) > 0.2) | self.abstains
        encoder = EncoderSpec("features", "", "vectors" if items.mixed_units else "graph")
        self.manifest = ClassifierManifest.model_construct(
            classes=classes, referral_threshold=0.2, abstains=True, encoder=encoder
        )
        splits = {"train": train, "val": val, "test": test}
        self.splits = {name: self.profile(rows, pictures=200) for name, rows in splits.items()}

    def profile(self, rows, pictures=1000):
        looks, abstains = self.items.appearance, self.abstains[rows]
        classes = np.bincount(self.grades[rows][~abstains], minlength=len(self.manifest.classes))
        looks = looks[rows[:pictures]] if len(looks) else looks
        return Profile(self.items.embeddings[rows[:1000]], looks, classes, abstains.sum(), self.refers[rows].sum())

    def reasons(self, *parts):
        findings = compare(self.profile(np.concatenate(parts)), self.splits, {"": self.manifest})
        return [name for name, finding in findings.items() if finding.drifted]


def simulate(items, batches):
    random, found = np.random.default_rng(0), defaultdict(list)
    classes = items.labels.max() + 1

    def some(rows, count):
        return random.choice(rows, count, replace=False)

    for round_ in range(ROUNDS):
        model = Model(items, [], random)
        for _ in range(batches // ROUNDS):
            found["held out (false alarms)"].append(model.reasons(some(model.later, 100)))
        for factor, rows in items.dark.items():
            for _ in range(max(batches // ROUNDS // 3, 1)):
                found[f"a fifth at {factor:.0%} brightness"].append(
                    model.reasons(some(model.later, 80), some(rows, 20))
                )
        if len(model.later) >= 1000:
            found["all later items (false alarms)"].append(model.reasons(model.later))
        unseen = round_ % classes if classes <= 20 else random.choice(classes, 2, replace=False)
        if classes > 2 and np.isin(items.labels, unseen).sum() >= 20:
            model = Model(items, unseen, random)
            for _ in range(max(batches // ROUNDS // 2, 1)):
                found["a fifth from unseen classes"].append(
                    model.reasons(some(model.later, 80), some(model.unseen, 20))
                )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_config(parser)
    parser.add_argument("--embeddings", type=Path, help="image_id and embedding, by the config's encoder, to save time")
    parser.add_argument("--batches", type=int, default=100, help="without drift; those with drift are fewer")
    arguments = parser.parse_args()
    config = load_config(arguments.config, arguments.overrides)
    for case, outcomes in simulate(Items(config, arguments.embeddings), arguments.batches).items():
        checks = ", ".join(f"{name} {n}" for name, n in Counter(sum(outcomes, [])).most_common())  # noqa: RUF017
        print(f"{config.name}: {case}: {sum(map(bool, outcomes))} of {len(outcomes)} ({checks})")


if __name__ == "__main__":
    main()
