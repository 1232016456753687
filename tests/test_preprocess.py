import numpy as np
import pytest
from PIL import Image
from project import digits, encoded, read_rows

from whosaid.core.errors import InputError
from whosaid.stages.preprocess import preprocess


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
    project.settings["data"]["images"] = "moved"
    assert project.preprocess().pictures_decoded == 1
    with pytest.raises(InputError, match="1 of 220 pictures are missing or unusable"):
        project.preprocess("data.max_bad_picture_share=0")


def test_a_picture_that_changes_during_the_run_is_not_cached_under_its_old_hash(project):
    project.ingest()
    project.picture("im004").write_bytes(encoded(Image.new("L", (8, 8))))
    with pytest.raises(InputError, match=r"im004.png: the picture changed"):
        preprocess(project.config(), str(project.folder / "cache"), *project.at("snapshot", "records", "features"))
