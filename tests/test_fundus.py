import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps
from project import drawn_camera, encoded, read_rows

from whosaid.cli.main import main
from whosaid.inference.contents import ItemError
from whosaid.inference.fundus import normalize_fundus


@pytest.mark.parametrize("seed", range(20))
def test_drawn_cameras(seed):
    content, truth = drawn_camera(seed)
    crop, disk = normalize_fundus(content, 64)
    np.testing.assert_allclose(disk, truth, atol=0.03 * truth[2])
    assert crop.shape == (64, 64, 3)
    assert not crop[0, 0].any()
    assert crop[32, [2, 61], 0].min() > 10  # the retina reaches both sides


def test_a_small_disk_in_a_large_jpeg_keeps_its_detail():
    y, x = np.mgrid[:2600, :2600]
    pixels = ((np.hypot(x - 1300, y - 1300) < 600) * (150 + 50 * np.sin(x * 2 * np.pi / 6))).astype(np.uint8)
    crop, disk = normalize_fundus(encoded(pixels, "JPEG", quality=95), 1000)
    np.testing.assert_allclose(disk, (1300, 1300, 600), atol=12)
    assert crop[500, 400:600, 0].std() > 25


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((200, 200)),
        np.full((200, 200), 140),
        np.random.default_rng(0).integers(256, size=(200, 200)),
        np.pad(np.full((120, 160), 150), 30),
        np.zeros((5, 900)),
    ],
    ids=["black", "flat", "noise", "rectangle", "strip"],
)
def test_pictures_without_a_disk_are_refused(pixels):
    with pytest.raises(ItemError, match="no fundus disk"):
        normalize_fundus(encoded(pixels.astype(np.uint8)), 64)


def test_real_photographs(real_data, tmp_path):
    folder = real_data / "fundus_raw"
    assert main(["normalize", str(folder / "images"), "--output", str(tmp_path), "--size=64"]) == 0
    rows = {row["file"]: row for row in read_rows(tmp_path / "disks.csv")}
    assert [name for name, row in rows.items() if row["status"] != "ok"] == ["mexico_1982_OD_f_2.jpg"]  # the montage
    assert len(list(tmp_path.glob("*.png"))) == 24
    errors = {
        row["file"]: [
            abs(float(rows[row["file"]][key]) - float(row[key])) / float(row["radius"]) for key in list(row)[1:]
        ]
        for row in read_rows(folder / "reference_circles.csv")
    }
    # The other detector's circle cuts into the retina of the first, and reaches for the bright bar in the second.
    assert [name for name, (_, _, radius) in errors.items() if radius > 0.03] == ["eyened_cropped.jpg"]
    assert [name for name, (x, y, _) in errors.items() if max(x, y) > 0.03] == ["eyened_issue_1.jpg"]


@pytest.mark.parametrize(
    "name", ["IDRiD_140.jpg", "eyened_sample_dark.png", "eyened_issue_2.jpg", "mexico_1972_OI_f_1.jpg"]
)
def test_the_disk_follows_a_real_photograph_that_is_turned_and_padded(real_data, name):
    picture = Image.open(real_data / "fundus_raw" / "images" / name).convert("RGB")
    picture.thumbnail((700, 700))
    x, y, radius = normalize_fundus(encoded(picture), 8)[1]
    moved = ImageOps.expand(picture.transpose(Image.Transpose.TRANSPOSE), (90, 10, 0, 40))
    np.testing.assert_allclose(
        normalize_fundus(encoded(moved, "JPEG"), 8)[1], (y + 90, x + 10, radius), atol=0.02 * radius
    )


def test_scenes_are_not_taken_for_retinas(real_data):
    for row in pq.read_table(real_data / "labelme" / "images-train.parquet").to_pylist()[::20]:
        with pytest.raises(ItemError):
            normalize_fundus(row["image"], 8)


def test_the_stage_and_the_served_model_normalise_alike(project, tmp_path):
    project.reference = project.reference[:20] + project.reference[120:126] + project.reference[160:166]
    project.grades = [row for row in project.grades if row["image_id"] < "im020"]
    for seed, row in enumerate(project.reference[1:]):
        project.picture(row["image_id"]).write_bytes(drawn_camera(seed % 20)[0] + bytes(seed))
    evaluation = project.run(
        "normalize=fundus", "methods=[bn]", "replicates=1", "evaluation={prior_correction: false, calibrate: false}"
    )
    [failure] = [row for row in read_rows(*project.at("features/set_aside.csv")) if row["reason"] != "near_copy"]
    assert (failure["image_id"], "no fundus disk" in failure["detail"]) == ("im000", True)
    pictures = [str(project.picture(image_id)) for image_id in ["im000", *project.ids[160:166]]]
    assert main(["predict", str(project.package(evaluation, "bn")), *pictures, "--output", f"{tmp_path}/p.csv"]) == 0
    refused, *rows = read_rows(tmp_path / "p.csv")
    assert "no fundus disk" in refused["error"]
    expected = np.load(*project.at("baseline/predictions/bn/0.npz"))["test"].max(axis=1)
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], expected, atol=1e-5)
