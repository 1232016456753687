"""Every kind of item and of encoder, from a config to the served model. Nothing here is downloaded."""

import json
import re
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from dicom_files import PATIENT, dicom
from project import CLASSES, digits, read_rows
from safetensors.numpy import save_file

from whosaid.cli.main import main
from whosaid.config.backbone import Backbone
from whosaid.config.section import advertised, package_code
from whosaid.core.errors import InputError
from whosaid.core.mlflow_address import sqlite_uri
from whosaid.data.items import ItemForm
from whosaid.data.screening import ItemTraits
from whosaid.training.features.encoders import loaded_encoder

PIXELS, LABELS = digits()
VECTORS = PIXELS.reshape(len(PIXELS), -1) * np.logspace(-6, 3, 64)  # in very different units
TEXTS = [" ".join(f"cell{index}" for index in np.flatnonzero(picture > 128)) + " <b>" for picture in PIXELS]
ONE_FIT = ("methods=[bn]", "replicates=1")
OPTIONAL = {"tensorflow", "pydicom", "onnxruntime", "tokenizers"}


def embedded(items, kind="image", **section):
    with loaded_encoder(Backbone(**section), "resize", ItemTraits(form=ItemForm(kind=kind))) as (_, embed):
        return embed(items)[:, 0]


def save_onnx(path, shape=("batch", 3, 8, 8), external=False):
    """Squares its input, and flattens it."""
    nodes = [("Mul", ["x", "x"], ["square"]), ("Mul", ["square", "one"], ["map"]), ("Flatten", ["map"], ["flat"])]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(*node) for node in nodes],
        "squares",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("flat", "map")],
        [onnx.numpy_helper.from_array(np.ones(shape[1:], np.float32), "one")],
    )
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data", size_threshold=0)


def as_features(project):
    table = pd.DataFrame(VECTORS).add_prefix("f").assign(image_id=project.ids)
    table.to_csv(project.folder / "items.csv", index=False)
    del project.settings["backbone"], project.settings["data"]["items"]
    project.settings["data"]["items"] = "items.csv"
    return "items.csv", pd.DataFrame({"features": list(VECTORS)})


def as_texts(project):
    table = pd.DataFrame({"image_id": project.ids, "text": TEXTS})
    table.to_parquet(project.folder / "items.parquet")
    project.settings["data"]["items"] = "items.parquet"
    project.settings["backbone"] = {"name": "hashing", "width": 256}
    return "items.parquet", table[["text"]]


def as_dicom_through_onnx(project):
    files = [dicom(4095 - pixels.astype(np.uint16) * 16, "MONOCHROME1", 12) for pixels in PIXELS]
    for image_id, content in zip(project.ids, files, strict=True):
        project.picture(image_id).unlink()
        project.picture(image_id).with_suffix("").write_bytes(content)
    save_onnx(project.folder / "net.onnx", external=True)
    project.settings["backbone"] = {"name": "net.onnx", "mean": 0, "std": 1}
    return "images", pd.DataFrame({"image": files})


def as_documented_encoder(project):
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
    code, section = re.search(
        r"## Your own encoder.*?```python\n(.*?)```.*?```yaml\n(.*?)```", page, re.DOTALL
    ).groups()
    (project.folder / "my_encoders.py").write_text(code)
    project.settings |= yaml.safe_load(section)
    return "images", pd.DataFrame({"image": [project.picture(image_id).read_bytes() for image_id in project.ids]})


HALVES = """
class First:
    kind, place = "text", 0

    def __init__(self, settings, folder):
        pass

    def encode(self, texts):
        return [[float(text.split()[self.place]), len(text) % 3] for text in texts]

class Second(First):
    place = 1
"""


def as_texts_for_two_encoders(project):
    """Each candidate sees one bit of the class. One test item misleads, so that the report has a mistake."""
    (project.folder / "my_encoders.py").write_text(HALVES)
    shown = [label ^ (row == 200) for row, label in enumerate(LABELS)]
    table = pd.DataFrame({"text": [f"{label // 2} {label % 2 * 1000} <b>{row}" for row, label in enumerate(shown)]})
    table.assign(image_id=project.ids).to_parquet(project.folder / "items.parquet")
    project.settings["data"]["items"] = "items.parquet"
    project.settings["backbone"] = ["my_encoders:First", "my_encoders:Second"]
    return "items.parquet", table


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory):
    return sqlite_uri(tmp_path_factory.mktemp("mlflow"))


@pytest.fixture
def importable(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    yield
    sys.modules.pop("my_encoders", None)
    package_code.cache_clear()


@pytest.mark.parametrize(
    ("arrange", "method", "libraries"),
    [
        (as_features, "bn", {"tensorflow"}),
        (as_texts, "kernel-em", set()),
        (as_dicom_through_onnx, "kernel-em", {"pydicom", "onnxruntime"}),
        (as_documented_encoder, "kernel-em", set()),
        (as_texts_for_two_encoders, "kernel-em", set()),
    ],
)
def test_the_served_model_answers_as_evaluation_scored(project, importable, tracking_uri, arrange, method, libraries):
    items, request = arrange(project)
    project.settings["tracking_uri"] = tracking_uri
    project.settings["name"] = arrange.__name__
    project.settings |= {"methods": [method], "replicates": 1}
    project.news("first")
    project.run()
    results = project.register("first")
    [model], output = project.at("model"), project.folder / "predicted.csv"
    assert main(["predict", str(model), str(project.folder / items), "--output", str(output)]) == 0
    grades = [row["grade"] for row in read_rows(output)]
    error = 100 * np.mean(np.array(CLASSES)[LABELS[160:]] != grades[160:])
    assert error == pytest.approx(results["registered"]["test"]["error"], abs=0.01)
    assert error < 40  # guessing errs on 75%
    assert mlflow.pyfunc.load_model(str(model)).predict(request)["grade"].tolist() == grades
    assert {line.partition("==")[0] for line in (model / "requirements.txt").open()} & OPTIONAL == libraries
    if arrange is as_texts:
        script = f"import sys, mlflow, pandas; sys.modules.update(dict.fromkeys({[*OPTIONAL, 'whosaid']}));"
        script += f"mlflow.pyfunc.load_model('{model}').predict(pandas.DataFrame({{'text': ['cell3']}}))"
        subprocess.run([sys.executable, "-c", script], check=True)
    page = (project.at("results")[0] / "report.html").read_text()
    shown = {"text": "&lt;b&gt;", "image": "data:image/jpeg", "features": 'class="mistake"'}
    assert shown[results["encoder"]["items"]] in page
    assert (results["encoder"]["weights"] or "Encoder: ") in (model / "MODEL_CARD.md").read_text()
    if arrange is as_texts_for_two_encoders:
        assert '<tr class="chosen"><td>my_encoders:First + my_encoders:Second</td>' in page
        gains = mlflow.MlflowClient(tracking_uri).get_run(results["mlflow"]["run_id"]).data.metrics
        assert gains["encoder_gain/my_encoders_First_my_encoders_Second"] > gains["encoder_gain/my_encoders_First"] > 0
    tasks = project.folder / "tasks.json"
    assert main(["regrade", str(*project.at("results")), "--output", str(tasks), "--budget=1"]) == 0
    [task] = [task["data"] for task in json.loads(tasks.read_text())]
    if arrange is as_texts:
        assert task["text"] == TEXTS[project.ids.index(task["image_id"])]
    made = [path for name in ("work", "cache") for path in (project.folder / name).rglob("*") if path.is_file()]
    assert not [path for path in made if any(value.encode() in path.read_bytes() for value in PATIENT.values())]


@pytest.mark.parametrize(("shape", "external"), [(("n", 3, 8, 8), False), ((1, 3, 8, 8), True), ((2, 8, 8, 3), False)])
def test_an_onnx_file_gets_its_input_as_described(tmp_path, shape, external):
    save_onnx(tmp_path / "net.onnx", shape, external)
    pixels = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    section = {"name": str(tmp_path / "net.onnx"), "mean": [0.1, 0.2, 0.3], "std": 0.5}
    squares = ((pixels / 255 - section["mean"]) / 0.5) ** 2
    flat = (squares.transpose(0, 3, 1, 2) if shape[1] == 3 else squares).reshape(3, -1)
    np.testing.assert_allclose(embedded(pixels, **section), flat, atol=1e-5)
    np.testing.assert_allclose(embedded(pixels, **section, output="map"), squares.mean(axis=(1, 2)), atol=1e-5)


def test_a_keras_hub_folder_gets_its_own_size_and_scaling_and_can_be_fine_tuned(project):
    import keras_hub

    layout = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
    vit = keras_hub.models.ViTBackbone(image_shape=(8, 8, 3), patch_size=(4, 4), **layout)
    converter = keras_hub.layers.ViTImageConverter(image_size=(8, 8), scale=[0.01, 0.02, 0.03], offset=-1.0)
    for part in (vit, converter):
        part.save_to_preset(str(project.folder / "vit"))
    pixels = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    expected = vit(converter(pixels.astype(np.float32)))[:, 0]
    np.testing.assert_allclose(embedded(pixels, name=str(project.folder / "vit")), expected, atol=1e-4)
    project.settings["backbone"] = {"name": "vit", "mode": "finetune"}
    project.settings["training"]["epochs"] = 1
    model = project.package(project.run(*ONE_FIT, "devices.precision=float32"), "bn")
    assert main(["predict", str(model), str(project.picture("im000")), f"--output={project.folder}/p.csv"]) == 0


@pytest.fixture
def bert(tmp_path):
    """Without layers, so that a token's state is its word's vector, normalised."""
    words = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "c"]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": model | {"max_input_chars_per_word": 9, "vocab": {word: n for n, word in enumerate(words)}},
    }
    config = {"model_type": "bert", "hidden_act": "gelu", "max_position_embeddings": 10}
    weights = {
        "word_embeddings.weight": np.eye(6),
        "position_embeddings.weight": np.zeros((10, 6)),
        "LayerNorm.weight": np.full(6, 5**0.5 / 6),
        "LayerNorm.bias": np.full(6, 1 / 6),
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 0, "num_attention_heads": 1}))
    save_file({f"bert.embeddings.{name}": values for name, values in weights.items()}, tmp_path / "model.safetensors")
    return str(tmp_path)


def test_every_token_of_a_long_text_counts(bert):
    shares = embedded(["a " * 20 + "b " * 3 + "c", "b"], "text", name=bert)
    np.testing.assert_allclose(shares, [np.array([0, 3, 3, 20, 3, 1]) / 30, [0, 1 / 3, 1 / 3, 0, 1 / 3, 0]], atol=1e-6)
    prompted = embedded(["a " * 14], "text", name=bert, prompt="c")
    np.testing.assert_allclose(prompted, [np.array([0, 2, 2, 14, 0, 2]) / 20], atol=1e-6)


def test_an_exported_sentence_model_keeps_the_layers_after_its_pooling(bert):
    """Its tokens' states are their ids, and its sentence's embedding is minus their sum."""
    make, FLOAT, INT = onnx.helper, onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
    nodes = [
        make.make_node("Mul", ["input_ids", "attention_mask"], ["seen"]),
        make.make_node("Cast", ["seen"], ["ids"], to=FLOAT),
        make.make_node("Unsqueeze", ["ids"], ["token_embeddings"], axes=[2]),
        make.make_node("ReduceSum", ["ids"], ["sum"], axes=[1]),
        make.make_node("Neg", ["sum"], ["sentence_embedding"]),
    ]
    inputs = [make.make_tensor_value_info(name, INT, ["n", "t"]) for name in ("input_ids", "attention_mask")]
    outputs = [make.make_tensor_value_info(name, FLOAT, None) for name in ("token_embeddings", "sentence_embedding")]
    graph, file = make.make_graph(nodes, "ids", inputs, outputs), f"{bert}/model.onnx"
    Path(bert, "modules.json").write_text(json.dumps([{"type": "sentence_transformers.models.Dense", "path": "2"}]))
    with pytest.raises(InputError, match="a Dense module runs only as an ONNX file"):
        embedded(["a"], "text", name=bert)
    onnx.save(make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 11)]), file)
    for name in (bert, file):
        assert embedded(["a b", "c"], "text", name=name).tolist() == [[-10], [-8]]
    assert embedded(["a b"], "text", name=file, output="token_embeddings").tolist() == [[2.5]]


def test_hashed_words_ignore_case_and_need_no_spaces():
    texts = ["Caf\u00e9 GOOD", "good cafe\u0301", "今日は雨", "雨は今日", "bad"]
    vectors = embedded(texts, "text", name="hashing")
    np.testing.assert_allclose((vectors @ vectors.T)[[0, 2, 0], [1, 3, 4]], [1, 1, 0], atol=1e-6)


def test_new_weights_under_the_same_name_are_a_new_encoder(project):
    as_dicom_through_onnx(project)
    first = project.preprocess()
    (project.folder / "net.onnx.data").write_bytes(np.full(192, 2, "<f4").tobytes())
    second = project.preprocess()
    assert second.pictures_decoded == 220
    assert second.identity != first.identity
    assert second.encoder.weights != first.encoder.weights


@pytest.mark.parametrize(
    ("section", "fault"),
    [
        ("gone.onnx", "gone.onnx: no such file"),
        ("junk.onnx", "ONNX Runtime cannot load it"),
        ("flat.onnx", "one input of 4 dimensions"),
        ("{name: net.onnx, image_size: 9}", "takes pictures of 8 pixels"),
        ("{name: net.onnx, output: logits}", "one of flat, map"),
        ("{name: net.onnx, mode: finetune}", "can only be frozen"),
        ("./gone", "no such folder"),
        ("pickled", "a pickle, which can run code"),
        ("coded", "names code that is not keras-hub's"),
        ("hashing", "does not take pictures"),
        ("[pixels, resnet81]", "candidate 2: 'resnet81' is not a backbone"),
        ("[pixels, hashing]", "hashing does not take pictures"),
        ("{name: [pixels, small-cnn], mode: finetune}", "candidates are compared frozen"),
        ("{name: [pixels, small-cnn], width: 99}", "width applies to none of the candidates"),
        ("[]", "a list in name holds the names"),
        ("resnet81", "Did you mean 'resnet18'"),
        ("{name: 'my_encoders:Ink', settings: {cell: 2}}", "Did you mean 'cells'"),
        ("{name: 'my_encoders:Ink', settings: {cells: 0}}", "settings.cells: Input should be greater"),
    ],
)
def test_check_finds_a_missing_or_unfit_backbone(project, importable, monkeypatch, capfd, section, fault):
    monkeypatch.chdir(project.folder)
    as_documented_encoder(project)
    save_onnx(Path("net.onnx"))
    save_onnx(Path("flat.onnx"), ("n", 5))
    lambda_layer = {"module": "keras.layers", "class_name": "Lambda", "registered_name": "Lambda", "config": {}}
    files = {"junk.onnx": "junk", "pickled/config.json": "{}", "pickled/pytorch_model.bin": ""}
    files |= {"coded/config.json": json.dumps(lambda_layer), "coded/model.weights.h5": ""}
    for name, content in (files | {"coded/image_converter.json": '{"config": {}}'}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    project.settings["backbone"] = yaml.safe_load(section)
    assert main(["check", str(project.write())]) == 2
    assert fault in capfd.readouterr().err


def test_an_encoder_is_found_by_its_entry_point(project, importable):
    as_documented_encoder(project)
    (project.folder / "mine-1.0.dist-info").mkdir()
    files = {"METADATA": "Name: mine\nVersion: 1.0", "top_level.txt": "my_encoders"}
    for name, content in (files | {"entry_points.txt": "[whosaid.encoders]\nink = my_encoders:Ink"}).items():
        (project.folder / "mine-1.0.dist-info" / name).write_text(content)
    advertised.cache_clear()
    try:
        with loaded_encoder(Backbone(name="ink"), "resize", ItemTraits()) as (spec, _):
            assert (spec.runtime, spec.libraries) == ("my_encoders:Ink", {"mine": "1.0"})
    finally:
        advertised.cache_clear()
