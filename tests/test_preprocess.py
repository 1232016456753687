import numpy as np
import pandas as pd
import pytest
from PIL import Image
from project import digits, encoded, read_rows

from whosaid.core.errors import InputError
from whosaid.data.prepared import load_rows
from whosaid.data.set_aside import load_set_aside
from whosaid.data.snapshot import Snapshot


def test_statistics_come_from_the_training_split_alone(prepared):
    expected = np.repeat(digits()[0].reshape(220, -1), 3, axis=1) / 255
    np.testing.assert_allclose(
        prepared.dataset().splits["test"].views[0].per_image["embedding"], expected[160:], atol=1e-6
    )
    moments = np.load(*prepared.at("features/moments.npz"))
    np.testing.assert_allclose(moments["mean"], expected[:120].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(moments["variance"], expected[:120].var(axis=0), atol=1e-6)


def test_only_new_content_is_decoded_and_a_truncated_picture_is_set_aside(project):
    project.picture("im003").write_bytes(project.picture("im003").read_bytes()[:60])
    assert project.preprocess().pictures_decoded == 220
    [listed] = read_rows(*project.at("features/set_aside.csv"))
    assert (listed["image_id"], listed["reason"]) == ("im003", "bad_picture")
    assert "im003.png: corrupt picture" in listed["detail"]
    train = project.dataset().train
    assert 3 not in train.rows
    assert len(train.target) == len(train.grades.counts) == train.views[0].count == 119

    project.picture("im004").write_bytes(encoded(255 - digits()[0][4]))
    (project.folder / "images").rename(project.folder / "moved")
    project.settings["data"]["items"] = "moved"
    assert project.preprocess().pictures_decoded == 1
    with pytest.raises(InputError, match="1 of 220 pictures are missing or unusable"):
        project.preprocess("data.max_bad_picture_share=0")


def test_a_picture_that_changes_during_the_run_is_not_cached_under_its_old_hash(project):
    project.ingest()
    project.picture("im004").write_bytes(encoded(Image.new("L", (8, 8))))
    with pytest.raises(InputError, match=r"im004.png: the picture changed"):
        project.stages().run_stage("preprocess")


def own_vectors(project, vectors, *settings):
    del project.settings["backbone"]
    table = pd.DataFrame({"image_id": project.ids, "features": list(vectors)})
    table.to_parquet(project.folder / "items.parquet")
    features = project.preprocess(f"data.items={project.folder / 'items.parquet'}", *settings)
    return features, {item.image_id: item.reason for item in load_set_aside(*project.at("features"))}


def test_near_copies_stay_in_one_split_and_one_fold(project):
    random, family = np.random.default_rng(5), np.r_[np.arange(120) // 3, 40:140]
    family[[130, 200]] = 1, 2  # a validation and a test item are copies too
    vectors = random.normal(size=(140, 30))[family] + 0.05 * random.normal(size=(220, 30))
    project.reference = [row for row in project.reference if row["split"] != "val"]
    _, set_aside = own_vectors(project, vectors, "methods=[kernel-em]", "data.validation_share=0.3")
    assert set(set_aside.values()) == {"near_copy"}
    assert {"im006", "im007", "im008"} <= set_aside.keys()
    snapshot, rows = Snapshot.load(*project.at("snapshot")), load_rows(*project.at("features"))
    numbers = np.array([int(image_id[2:]) for image_id in snapshot.images["image_id"].to_pylist()])
    families = [set(family[numbers[own]]) for own in rows.values()]
    assert sum(map(len, families)) == len(set.union(*families)) == len(set(family[numbers]))
    train = numbers[rows["train"]]
    units = snapshot.labelled_items(rows["train"], vectors[train]).groups
    assert len(set(zip(units, family[train], strict=True))) == len(set(units)) == len(families[0])


def test_codes_for_missing_values_do_not_set_a_features_scale(project):
    vectors = np.random.default_rng(6).normal(size=(220, 12))
    vectors[7], vectors[125, 3], vectors[200] = 99999, -1e6, -99999
    vectors[20:32, 5] = -999  # so many are a pattern
    features, set_aside = own_vectors(project, vectors, "methods=[bn]")
    assert set_aside == {"im007": "wild_value", "im125": "wild_value"}
    assert "items.parquet, row 126: feature 4 is -1e+06" in features.warnings[0]
    np.testing.assert_allclose(project.dataset().standardisation[1], 1, atol=0.25)
