"""The pretrained backbones, from the model hub."""

import json
import re

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest

from whosaid.config.backbone import Backbone
from whosaid.core.errors import InputError
from whosaid.data.items import ItemForm
from whosaid.data.screening import ItemTraits
from whosaid.training.features.backbones import build_backbone, frozen_backbone
from whosaid.training.features.encoders import loaded_encoder, plan_encoder
from whosaid.training.features.model_files import gather_picture_model, weights_identity


def fetch_weights(backbone, folder):
    gather_picture_model(backbone, None, folder)


def embedded(backbone, contents, kind="image"):
    with loaded_encoder(backbone, "resize", ItemTraits(form=ItemForm(kind=kind))) as (spec, embed):
        return embed([spec.prepare(content) for content in contents])[:, 0]


@pytest.mark.parametrize(
    ("name", "size", "width"), [("dinov2-small", 56, 384), ("resnet18", 64, 512), ("resnet50", 64, 2048)]
)
def test_weights_from_a_folder_tell_scenes_apart(tmp_path, real_data, name, size, width):
    try:
        fetch_weights(Backbone(name=name), tmp_path / "weights")
    except InputError as error:
        pytest.skip(str(error))
    backbone = Backbone(name=name, image_size=size, weights=str(tmp_path / "weights"))
    rows = pq.read_table(real_data / "labelme" / "images-train.parquet").to_pylist()[::10]
    embeddings = embedded(backbone, [row["image"] for row in rows])
    assert embeddings.shape == (100, width)
    similarity = np.corrcoef(embeddings - embeddings.mean(axis=0)) - 2 * np.eye(100)
    scenes = np.array([row["image_id"].split("_")[0] for row in rows])
    assert (scenes[similarity.argmax(axis=1)] == scenes).mean() > 0.5  # chance is 0.13


@pytest.mark.parametrize("size", [14, 70])
def test_the_folded_dinov2_equals_keras_hubs(tmp_path, size):
    backbone = Backbone(image_size=size)
    try:
        fetch_weights(backbone, tmp_path)
    except InputError as error:
        pytest.skip(str(error))
    pixels = np.random.default_rng(0).integers(256, size=(3, size, size, 3), dtype=np.uint8)
    expected = build_backbone(backbone, tmp_path)(pixels.astype(np.float32))
    np.testing.assert_allclose(frozen_backbone(backbone, tmp_path)[0](pixels), expected, atol=5e-4)


def test_a_wrong_weights_folder_is_explained(tmp_path):
    backbone = Backbone(name="resnet18", weights=str(tmp_path))
    with pytest.raises(InputError, match="not weights for resnet18"):
        weights_identity(backbone)
    for architecture, fault in (("resnet50", "not weights for resnet18"), ("resnet18", "cannot be loaded")):
        for name in ("config.json", "model.safetensors"):
            (tmp_path / name).write_text(json.dumps({"architecture": architecture}))
        with pytest.raises(InputError, match=fault):
            embedded(backbone, [])


@pytest.mark.parametrize(("name", "width"), [("dinov2-small", 384), ("resnet18", 512)])
def test_random_weights_need_no_download(tmp_path, name, width):
    fetch_weights(backbone := Backbone(name=name, image_size=56, weights="random"), tmp_path)
    assert build_backbone(backbone, tmp_path).output_shape == (None, width)


def test_inception_takes_its_weights_from_a_file_in_keras_published_format(tmp_path):
    original = keras.applications.InceptionV3(include_top=False, weights=None, pooling="avg")
    original.save(tmp_path / "notop.h5")
    backbone = Backbone(name="inception-v3", image_size=75, weights=str(tmp_path / "notop.h5"))
    fetch_weights(backbone, tmp_path / "fetched")
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 75, 75, 3)).astype(np.float32)
    expected = original(keras.applications.inception_v3.preprocess_input(pixels.copy()))
    np.testing.assert_allclose(build_backbone(backbone, tmp_path / "fetched")(pixels), expected, rtol=1e-3, atol=1e-7)


TRANSFORMER = {"image_size": 32, "patch_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
TRANSFORMER |= {"intermediate_size": 8, "mlp_ratio": 1, "layer_norm_eps": 1e-6, "layerscale_value": 1.0}
TRANSFORMER |= {"hidden_act": "gelu", "num_register_tokens": 0, "rope_theta": 100.0}
TRANSFORMER |= {"embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}
TRANSFORMER |= dict.fromkeys(("qkv_bias", "query_bias", "key_bias", "value_bias", "proj_bias", "mlp_bias"), True)
TRANSFORMER |= dict.fromkeys(("use_swiglu_ffn", "use_gated_mlp"), False)
TRANSFORMER |= dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob", "attention_dropout"), 0.0)
TRANSFORMER |= {"drop_path_rate": 0.0}
FAMILIES = [
    *(({"model_type": name} | TRANSFORMER, 8) for name in ("vit", "deit", "swin", "dinov2", "dinov3_vit")),
    ({"architecture": "resnet18"}, 512),
    ({"architecture": "densenet121"}, 1024),
    ({"architecture": "efficientnet_b0"}, 1280),
    ({"architecture": "mobilenetv3_small_050"}, 288),
    ({"architecture": "vgg11"}, 512),
    ({"architecture": "cspresnet50"}, 1024),
    ({"architecture": "hgnetv2_b0"}, 1024),
]


@pytest.mark.parametrize(("described", "width"), FAMILIES, ids=[next(iter(own.values())) for own, _ in FAMILIES])
def test_each_family_in_the_docs_gives_a_vector(tmp_path, described, width):
    """With random weights."""
    (tmp_path / "config.json").write_text(json.dumps(described))
    size = 64 if "architecture" in described else 32
    backbone = Backbone(name=str(tmp_path), weights="random", image_size=size, mean=0.5, std=0.5)
    vectors = np.array(build_backbone(backbone, tmp_path)(np.full((2, size, size, 3), 200, np.float32)))
    assert vectors.shape == (2, width)
    assert np.isfinite(vectors).all()


def test_a_hub_id_stands_for_a_commit_and_its_publishers_preparation():
    model = "timm/resnet18.a1_in1k"
    try:
        spec = plan_encoder(Backbone(name=model, revision="main"), "resize", ItemTraits()).spec
    except InputError as error:
        pytest.skip(str(error))
    assert re.fullmatch(f"{model}@[0-9a-f]{{40}}", spec.weights)
    assert (spec.image_size, spec.preparation.framing.crop_share) == (224, 0.95)


def test_minilm_gives_its_publishers_similarities():
    """The sentences and figures of sentence-transformers' quickstart."""
    texts = [b"The weather is lovely today.", b"It's so sunny outside!", b"He drove to the stadium."]
    try:
        vectors = embedded(Backbone(name="sentence-transformers/all-MiniLM-L6-v2"), texts, "text")
    except InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    np.testing.assert_allclose((vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]], [0.6660, 0.1046, 0.1411], atol=1e-4)


def test_the_small_cnn_keeps_most_units_alive_under_noisy_labels(tmp_path):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(640, 4, 4, 3)).repeat(8, axis=1).repeat(8, axis=2).astype(np.float32)
    trunk = build_backbone(Backbone(name="small-cnn", mode="finetune"), tmp_path)
    network = keras.Sequential([trunk, keras.layers.Dense(10, activation="softmax")])
    network.compile(keras.optimizers.Adam(1e-3), "sparse_categorical_crossentropy", jit_compile=False)
    network.fit(pixels, random.integers(10, size=640), epochs=3, verbose=0)
    assert (np.array(trunk(pixels, training=True)) > 0).any(axis=0).mean() > 0.5
