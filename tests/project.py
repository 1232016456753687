"""A small project on disk, and the stages run over it in this process."""

import csv
import functools
import io
import uuid

import numpy as np
import yaml
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_digits

from whosaid.config import load_config
from whosaid.core.form import Form
from whosaid.core.formats import read_json, read_manifest
from whosaid.data.prepared import Features, Records
from whosaid.data.simulation import Crowd, simulate_grades
from whosaid.data.snapshot import Snapshot
from whosaid.stages.in_process import InProcess

FINETUNE = ("backbone={name: small-cnn, mode: finetune}", "training.learning_rate=0.005", "devices.precision=float32")
CLASSES = ["zero", "one", "two", "three"]


def encoded(pixels, kind="PNG", **options):
    content = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(content, kind, **options)
    return content.getvalue()


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def ingested(config, folder):
    InProcess(config, folder, str(folder / "cache")).run_stage("ingest")
    return Snapshot.load(folder / "snapshot")


def grade_rows(grades):
    is_tags = grades.question.answer_type == "tags"
    names = grades.table.texts("grade") if is_tags else [grades.classes[label] for label in grades.votes.label]
    return sorted(zip(grades.table.texts("image_id"), grades.table.texts("grader_id"), names, strict=True))


@functools.cache
def digits():
    data = load_digits(n_class=4)
    return np.rint(data.images[:220] * 255 / 16).astype(np.uint8), data.target[:220]


def drawn_camera(seed):
    """A drawn photograph by a random camera, and its true disk."""
    random = np.random.default_rng(seed)
    height = int(random.integers(300, 900))
    width = int(height * random.uniform(1, 1.6))
    radius = min(height * random.uniform(0.3, 0.62), 0.49 * width)
    cx = width / 2 + random.uniform(-1, 1) * (width / 2 - radius)
    cy = height / 2 + random.uniform(-0.04, 0.04) * height
    y, x = np.mgrid[:height, :width] + 0.5
    distance = np.hypot(x - cx, y - cy) / radius
    light = random.uniform(0.25, 1) * (1 - random.uniform(0, 0.6) * distance**2) * (1 + 0.25 * (x - cx) / radius)
    light *= 1 + 1.5 * np.exp(-((np.hypot(x - cx - 0.5 * radius, y - cy) / (0.12 * radius)) ** 4))  # the optic disc
    colour = [200, 110, 50]
    border = 255 if seed % 7 == 0 else random.uniform(0, 12)
    inside = (distance < 1) & (np.abs(y - cy) < random.uniform(0.8, 1.2) * radius)
    pixels = np.where(inside[..., None], light[..., None] * colour + (border if border < 255 else 0), border)
    picture = Image.fromarray((pixels + random.normal(0, 1.5, pixels.shape)).clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(picture).text((12, 12), "2021-03-04 OD", fill="white", font_size=height // 30)
    return encoded(picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 2))), "JPEG", quality=80), (cx, cy, radius)


class Project:
    """Images 0 to 119 train, 120 to 159 validate and 160 to 219 test. Change the attributes, then run a stage."""

    def __init__(self, folder, crowd=None):
        self.folder = folder
        pixels, labels = digits()
        self.ids = [f"im{index:03d}" for index in range(len(labels))]
        (folder / "images").mkdir(parents=True)
        for image_id, picture in zip(self.ids, pixels, strict=True):
            self.picture(image_id).write_bytes(encoded(picture))
        crowd = crowd or Crowd(graders=8, grades_per_image=2.5, repeat_share=0.2, accuracy=0.75)
        grades = simulate_grades(labels[:120], 4, crowd, seed=1)
        self.grades = [
            {"image_id": self.ids[i], "grader_id": f"g{j}", "grade": CLASSES[k], "seconds": s}
            for i, j, k, s in zip(grades.image, grades.grader, grades.label, grades.seconds, strict=True)
        ]
        splits = ["train"] * 120 + ["val"] * 40 + ["test"] * 60
        self.reference = [
            {"image_id": image_id, "grade": CLASSES[label], "split": split}
            for image_id, label, split in zip(self.ids, labels, splits, strict=True)
        ]
        self.settings = {
            "name": "small",
            "data": {"grades": "grades.csv", "items": "images", "reference": "reference.csv"},
            "classes": CLASSES,
            "positive_classes": CLASSES[2:],
            "replicates": 2,
            "backbone": {"name": "pixels", "image_size": 8},
            "heads": {"min_images": 25},
            "training": {"epochs": 6, "batch_size": 32, "width": 16, "learning_rate": 0.02},
            "averaging": {"epochs": 3, "learning_rate": 0.05},
        }

    def picture(self, image_id):
        return self.folder / "images" / f"{image_id}.png"

    def write(self):
        write_rows(self.folder / "grades.csv", self.grades)
        write_rows(self.folder / "reference.csv", self.reference)
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.settings))
        return self.folder / "config.yaml"

    def config(self, *overrides):
        return load_config(self.write(), overrides)

    def at(self, *names):
        return [self.folder / "work" / name for name in names]

    def stages(self, *overrides, run_key=None):
        run_key = run_key or uuid.uuid4().hex
        return InProcess(self.config(*overrides), self.folder / "work", str(self.folder / "cache"), run_key)

    def ingest(self, *overrides):
        self.stages(*overrides).run_stage("ingest")
        return Snapshot.load(*self.at("snapshot"))

    def aggregate(self, *overrides):
        self.ingest(*overrides)
        self.stages(*overrides).run_stage("aggregate")
        return Records.load(*self.at("records"))

    def preprocess(self, *overrides):
        """Every stage before training."""
        self.stages(*overrides).prepare()
        return Features.load(*self.at("features"))

    def dataset(self):
        return self.stages().dataset()

    def run(self, *overrides):
        """Every stage up to evaluation. Returns the evaluation."""
        stages = self.stages(*overrides)
        self.families = stages.families
        stages.run()
        form = Form.load(*self.at("snapshot"))
        return read_manifest(form.part(*self.at("evaluation"), form.names[0]), "evaluation")

    def news(self, run_key, *overrides):
        from whosaid.stages.check_news import check_news

        stages = self.stages(*overrides, run_key=run_key)
        stages.run_stage("ingest")
        check_news(stages.job(), str(self.folder / "artifacts"))
        return read_manifest(*self.at("news"), "news")

    def models(self):
        return self.at(*(f"{family}/models" for family in self.families))

    def challenge(self, run_key, *overrides):
        """After `news` and `run`: every stage up to scoring the champion."""
        from whosaid.stages.register import register

        stages = self.stages(*overrides, run_key=run_key)
        stages.run_stage("fit_abstention", "models")
        register(stages.job(self.models()), "model")
        stages.run_stage("score_champion")

    def register(self, run_key, *overrides):
        """After `news` and `run`: every later stage. Returns the results."""
        self.challenge(run_key, *overrides)
        for name in ("promote", "report"):
            self.stages(*overrides, run_key=run_key).run_stage(name)
        return read_json(*self.at("results/results.json"))

    def package(self, evaluation, method, replicate=0):
        """The model of any method, as if validation had chosen it. It does not abstain."""
        from whosaid.config.method_registry import METHODS
        from whosaid.evaluation.results import StoredEvaluation
        from whosaid.registry.package import Chosen, package_model

        results, served = (
            evaluation["results"] | {"selected": method, "selected_replicate": replicate},
            evaluation["served"],
        )
        if METHODS[method].binary:
            served = served | {"classes": ["negative", "positive"], "positive_classes": ["positive"], "binary": True}
        chosen = StoredEvaluation.model_validate(evaluation | {"results": results, "served": served})
        package_model(
            Form(), {"": Chosen(chosen, *self.at("features"), self.models(), None)}, *self.at(f"model-{method}")
        )
        return self.at(f"model-{method}")[0]

    def stored_arrays(self):
        """Every weight and prediction that training stored."""
        work = self.folder / "work"
        files = [path for kind in ("models", "predictions") for path in work.glob(f"*/{kind}/*/*.npz")]
        return {f"{path.relative_to(work)}:{name}": array for path in files for name, array in np.load(path).items()}


def whole_run(project, *overrides):
    key = uuid.uuid4().hex
    assert project.news(key, *overrides)["train"]
    project.run(*overrides)
    return project.register(key, *overrides)
