import json
import re
from operator import attrgetter
from pathlib import Path

import pytest

from whosaid.config import Config, load_config
from whosaid.config.loading import all_keys
from whosaid.core.errors import InputError

ROOT = Path(__file__).parents[1]
DATA = "data: {grades: g.csv, items: pictures/*.png, reference: r.csv}\n"


@pytest.fixture
def load(tmp_path):
    def load(text="", *overrides, encoding="utf-8"):
        (tmp_path / "c.yaml").write_text(DATA + text, encoding=encoding)
        return load_config(tmp_path / "c.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replicats: 3", "replicats: unknown key. Did you mean 'replicates'"),
        ("backbone: {imagesize: 112}", "Did you mean 'image_size'"),
        ("epochs: 3", "Did you mean 'training.epochs'"),
        ("methods: [bn, wnd]", "Did you mean 'wdn'"),
        ("backbone: {name: resnet-18}", "Did you mean 'resnet18'"),
        ("backbone: {image_size: 100}", "multiple of 14, such as 98"),
        ("per_method: {dn: {epoch: 3}}", "Did you mean 'epochs'"),
        ("per_method: {dn: {epochs: 0}}", "per_method.dn.epochs"),
        ("replicates: 0", "replicates: .* greater than or equal to 1"),
        ("classes: [a, b]\npositive_classes: [c]", "'c' is not a class"),
        ("classes: [a, b]\npositive_classes: [a, b]", "names every class"),
        ("classes: [a, A]", "stands twice"),
        ("seed: 1\nseed: 2", "line 3: 'seed' is set twice"),
        ("classes: [a, b", "line 2: not valid YAML"),
        ("name: a/b", "use letters"),
    ],
)
def test_a_fault_is_named_with_its_cure(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_values_stay_as_typed(load):
    config = load("classes: [no, yes, 010, 1.50]\ntraining: {learning_rate: 3e-4}\nevaluation: {flips: yes}")
    assert config.classes == ("no", "yes", "010", "1.50")
    assert config.training.learning_rate == 0.0003
    assert config.evaluation.flips is True


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(load, encoding):
    assert load("classes: [é, ü]", encoding=encoding).classes == ("é", "ü")


def test_paths_start_at_the_file_and_overrides_at_the_working_directory(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    data = load("", "data.grades=new.csv", "data.reference=gs://bucket/r.csv").data
    assert data.items == f"{tmp_path}/pictures/*.png"
    assert data.grades == (f"{tmp_path}/elsewhere/new.csv",)
    assert data.reference == "gs://bucket/r.csv"


def test_only_a_stored_config_may_have_a_former_key(load):
    with pytest.raises(InputError, match=r"data\.images: unknown key"):
        load("", "data.images=pictures")


def test_overrides_and_per_method_settings(load):
    config = load(
        "training: {epochs: 7}\nbackbone: resnet18", "per_method.dn.width=9", "methods=[wdn]", "backbone.image_size=64"
    )
    assert config.methods == ("dn", "wdn")
    assert (config.backbone.name, config.backbone.image_size) == ("resnet18", 64)
    assert (config.settings_for("dn").width, config.settings_for("dn").epochs) == (9, 7)
    assert config.settings_for("bn") == config.training
    assert Config.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize("path", sorted((ROOT / "pipelines").glob("*.yaml")), ids=lambda path: path.name)
def test_example_configs_load(path):
    assert load_config(path).method_names()


def documented():
    """The keys in the first cell of each table row, with the row's other cells."""
    rows = {}
    for section in (ROOT / "docs" / "configuration.md").read_text().split("\n## ")[1:]:
        for table in re.findall(r"(?m)^\| Key .*\n(?:\|.*\n)+", section + "\n"):
            for line in table.splitlines()[2:]:
                first, *others = (cell.strip() for cell in line.strip("|").split("|"))
                keys, defaults = re.findall(r"`([\w.]+)`", first), others[0].split(", ")
                defaults = defaults if len(defaults) == len(keys) else others[:1] * len(keys)
                for key, default in zip(keys, defaults, strict=True):
                    others = [default, *others[1:]]
                    if "." in key or not section.startswith("Training"):
                        rows[key] = others
                    elif len(others) == 2:
                        rows[f"training.{key}"] = others
                    else:
                        columns = {"training": others[0], "averaging": others[2]}
                        rows |= {f"{name}.{key}": [default] for name, default in columns.items() if default}
    return rows


def test_the_documented_keys_are_the_real_ones():
    rows, keys = documented(), set(all_keys()) - {"per_method"}

    def has_row(key):
        """Its own, or a section's that names it."""
        parents = [key.rsplit(".", cut)[0] for cut in range(1, key.count(".") + 1)]
        return key in rows or any(f"`{key.rpartition('.')[2]}`" in " ".join(rows.get(p, ())) for p in parents)

    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    assert sorted(key for key in leaves if not has_row(key)) == []
    assert rows.keys() - keys == set()


def test_the_documented_defaults_are_the_real_ones(load):
    config = load("cluster: {pipeline_root: gs://b, image_repository: r}")
    plain = {key: cells[0] for key, cells in documented().items() if re.fullmatch(r"[\d.]+|true|false", cells[0])}
    assert len(plain) > 40
    assert {key: attrgetter(key)(config) for key in plain} == {key: json.loads(text) for key, text in plain.items()}


def test_the_paper_preset(load):
    config = load("preset: paper")
    assert (config.backbone.name, config.backbone.image_size, config.backbone.mode) == ("inception-v3", 587, "finetune")
    assert (config.heads.min_images, config.normalize, config.positive_labels(config.classes)) == (
        1000,
        "fundus",
        [2, 3, 4],
    )
    dn = config.settings_for("dn")
    assert (dn.learning_rate, dn.head_learning_rate_ratio, dn.backbone_dropout, dn.batch_size) == (0.001, 0.1, 0.15, 8)
    assert (config.settings_for("biwdn").learning_rate, config.settings_for("biwdn").head_l2) == (3e-7, 110)


def test_the_users_keys_win_over_the_preset(load):
    config = load(
        "preset: paper", "training.learning_rate=0.5", "per_method.bn.learning_rate=0.25", "backbone.weights=random"
    )
    assert [config.settings_for(name).learning_rate for name in ("dn", "bn", "wdn")] == [0.5, 0.25, 0.03]
    assert not config.backbone.pretrained
    assert Config.model_validate_json(config.model_dump_json()) == config


def test_a_method_that_cannot_apply_is_an_error_by_name_and_skipped_by_all(load):
    with pytest.raises(InputError, match="bn-binary cannot run: it needs positive_classes"):
        load("methods: [bn-binary]")
    config = load("methods: all")
    assert "bn-binary" in config.inapplicable_methods().keys() - config.method_names()
