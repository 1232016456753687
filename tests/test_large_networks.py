"""The large encoders with their real weights. They take minutes: WHOSAID_SLOW_TESTS=1 make test"""

import numpy as np
import pytest
from fitting import make_fitter
from project import CLASSES, drawn_camera
from slow import SLOW

from whosaid.config.backbone import Backbone
from whosaid.data.items import ItemForm
from whosaid.data.screening import ItemTraits
from whosaid.inference.classifier import Classifier
from whosaid.registry.locate import CLASSIFIER_IN_MODEL
from whosaid.training.features.encoders import loaded_encoder
from whosaid.training.features.model_files import HubFiles
from whosaid.training.fitter import replicate_seed

pytestmark = SLOW


def assert_trains_and_serves(project, method, *overrides):
    project.settings["evaluation"] = {"prior_correction": False, "calibrate": False}  # stored outputs have neither
    evaluation = project.run("replicates=1", *overrides)
    network = make_fitter("dn", project.config(*overrides), project.dataset()).served.network
    network.reset(replicate_seed(0, 0))
    trained = np.load(*project.at("doctor_net/models/dn/0.npz")).values()
    kernels = [(v.numpy(), after) for v, after in zip(network.variables, trained, strict=True) if v.name == "kernel"]
    assert len(kernels) > 50
    assert all(0 < np.abs(after - before).max() < 0.1 for before, after in kernels)  # a few steps from the start
    classifier = Classifier(project.package(evaluation, method) / CLASSIFIER_IN_MODEL)
    [row] = classifier.classify([project.picture("im160").read_bytes()])
    stored = np.load(next(project.folder.glob(f"work/*/predictions/{method}/0.npz")))["test"][0]
    np.testing.assert_allclose([row[f"p_{name}"] for name in CLASSES], stored, atol=1e-4)


def keep_twenty_items(project):
    project.reference = project.reference[:16] + project.reference[120:122] + project.reference[160:162]
    project.grades = [row for row in project.grades if row["image_id"] < "im016"]


def test_the_paper_preset_at_587_pixels(project):
    keep_twenty_items(project)
    for seed, row in enumerate(project.reference):
        project.picture(row["image_id"]).write_bytes(drawn_camera(seed)[0])
    del project.settings["backbone"], project.settings["training"]
    settings = ("backbone.weights=random", "heads.min_images=6", "training.epochs=1")
    assert_trains_and_serves(project, "wdn", "preset=paper", "methods=[wdn]", *settings)


@pytest.mark.parametrize(("name", "size"), [("dinov2-small", 28), ("resnet50", 32)])
def test_hub_backbones(project, name, size):
    project.settings |= {"backbone": {"name": name, "image_size": size, "mode": "finetune"}, "training": {"epochs": 1}}
    assert_trains_and_serves(project, "dn", "methods=[dn]")


def test_a_published_vit_is_fine_tuned(project):
    keep_twenty_items(project)
    backbone = {"name": "google/vit-base-patch16-224", "mode": "finetune"}
    project.settings |= {"backbone": backbone, "training": {"epochs": 1}, "heads": {"min_images": 6}}
    assert_trains_and_serves(project, "dn", "methods=[dn]")


def test_xlm_roberta_equals_keras_hubs(tmp_path):
    import keras_hub
    from tokenizers import Tokenizer

    name, texts = "FacebookAI/xlm-roberta-base", ["Die Suppe war kalt, und niemand kam.", "スープが冷めていた。"]
    with loaded_encoder(Backbone(name=name), "resize", ItemTraits(form=ItemForm(kind="text"))) as (_, embed):
        vectors = embed(texts)[:, 0]
    folder = HubFiles(name, None).link(["config.json", "model.safetensors", "tokenizer.json"], tmp_path)
    network = keras_hub.models.Backbone.from_preset(str(folder))
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    for text, vector in zip(texts, vectors, strict=True):
        ids = np.array([tokenizer.encode(text).ids])
        states = network({"token_ids": ids, "padding_mask": np.ones_like(ids)})
        np.testing.assert_allclose(vector, np.mean(states[0], axis=0), atol=1e-3)
