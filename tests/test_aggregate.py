import numpy as np
import tensorflow as tf

from whosaid.data.prepared import default_min_images
from whosaid.training.features import grade_records
from whosaid.training.features.records import shard_files


def examples(project, split):
    """Read by TensorFlow, which checks the framing and its checksums."""
    records = tf.data.TFRecordDataset(shard_files(*project.at("records"), split))
    features = (tf.train.Example.FromString(record.numpy()).features.feature for record in records)
    return [{name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in found.items()} for found in features]


def test_repeats_collapse_and_small_graders_share_a_head(project, monkeypatch):
    monkeypatch.setattr(grade_records, "IMAGES_PER_SHARD", 50)
    project.grades = [{"image_id": image_id, "grader_id": "busy", "grade": "zero"} for image_id in project.ids[:120]]
    extra = [("busy", "one"), ("busy", "one"), ("rare", "two"), ("rarer", "two")]
    project.grades += [{"image_id": "im060", "grader_id": grader, "grade": grade} for grader, grade in extra]
    manifest = project.aggregate()
    assert (manifest.heads, manifest.own_heads, manifest.repeat_grades) == (2, 1, 2)
    assert len(shard_files(*project.at("records"), "train")) == 3
    found = examples(project, "train")
    assert [example["row"] for example in found] == [[row] for row in range(120)]
    example = found[60]
    np.testing.assert_allclose(example["target"], [1 / 9, 2 / 9, 2 / 3, 0], rtol=1e-6)
    assert (example["opinion_head"], example["opinion_label"]) == ([0, 0, 1], [0, 1, 2])
    np.testing.assert_allclose(example["opinion_weight"], [1 / 3, 2 / 3, 2], rtol=1e-6)
    assert example["grade_grader_id"] == [b"busy"] * 3 + [b"rare", b"rarer"]
    assert not any(any(example["target"]) or example["grade_label"] for example in examples(project, "test"))


def test_renaming_graders_and_reordering_rows_changes_no_head(project):
    def opinions():
        project.aggregate()
        return [
            [example[f"opinion_{name}"] for name in ("head", "label", "weight")]
            for example in examples(project, "train")
        ]

    before = opinions()
    project.grades = [row | {"grader_id": f"x{9 - int(row['grader_id'][1:])}"} for row in reversed(project.grades)]
    assert opinions() == before


def test_the_default_threshold_reaches_the_papers_on_its_data():
    assert default_min_images(126_522, 5) == 1000
    assert default_min_images(1000, 8) == 32
