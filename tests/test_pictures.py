import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from project import encoded

from whosaid.core.errors import InputError
from whosaid.data.item_search import find_items, match_items, shortest_ids
from whosaid.data.items import PICTURES, Location, read_items
from whosaid.inference.contents import ItemError
from whosaid.inference.decode import decode

GREY = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
RGB = np.random.default_rng(1).integers(256, size=(6, 9, 3), dtype=np.uint8)


def find_pictures(patterns):
    return find_items(patterns, PICTURES).items


def rotated_with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(RGB), exif=exif)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded(RGB, "TIFF"), RGB),
        (encoded(GREY), np.dstack([GREY] * 3)),
        (encoded(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        (encoded(GREY.astype(np.uint16) * 257, "TIFF"), np.dstack([GREY] * 3)),
        (encoded(GREY.astype(np.float32) / 255, "TIFF"), np.dstack([GREY] * 3)),
        (encoded(np.dstack([RGB, (GREY > 99).astype(np.uint8) * 255])), RGB * (GREY > 99)[..., None]),
        (encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB),
        (rotated_with_exif(), RGB),
    ],
    ids=["tiff", "grey", "16-bit", "16-bit tiff", "float", "alpha", "cmyk", "exif"],
)
def test_every_kind_of_picture_gives_the_same_pixels(content, expected):
    np.testing.assert_array_equal(decode(content), expected)


@pytest.mark.parametrize(
    ("content", "reason"), [(b"", "empty"), (b"<html>", "not a picture"), (encoded(RGB)[:90], "corrupt")]
)
def test_bad_pictures_have_a_reason(content, reason):
    with pytest.raises(ItemError, match=reason):
        decode(content)


@pytest.fixture
def folder(tmp_path):
    for name in ("a/x.png", "b/x.png", "b/y.1.JPG", "b/._y.1.JPG", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_ids_match_by_path_name_or_stem(folder):
    found = match_items(["a/x", "b\\x.png", "y.1", "y.1.JPG", "z"], find_pictures([str(folder)]))
    assert {image_id: place.location.source.removeprefix(f"{folder}/") for image_id, place in found.items()} == {
        "a/x": "a/x.png",
        "b\\x.png": "b/x.png",
        "y.1": "b/y.1.JPG",
        "y.1.JPG": "b/y.1.JPG",
    }


def test_an_ambiguous_id_is_an_error(folder):
    with pytest.raises(InputError, match=r"'x': .*a/x.png and .*b/x.png"):
        match_items(["x"], find_pictures([str(folder)]))


def test_ids_for_prediction_tell_files_apart(folder):
    assert shortest_ids(find_pictures([str(folder / "b")])) == ["x", "y.1"]
    assert shortest_ids(find_pictures([str(folder)])) == ["a/x.png", "b/x.png", "b/y.1.JPG"]


def test_parquet_rows_are_read_across_row_groups(tmp_path):
    path = str(tmp_path / "p.parquet")
    pq.write_table(
        pa.table({"image_id": range(200), "image": [bytes([n]) for n in range(200)]}), path, row_group_size=70
    )
    rows = [199, 0, 69, 70, 141]
    assert dict(read_items(Location(path, row) for row in rows)) == {Location(path, r): bytes([r]) for r in rows}


def test_ids_with_longer_paths_match_unless_two_share_a_file(tmp_path):
    (tmp_path / "1.png").write_bytes(b"")
    pictures = find_pictures([str(tmp_path)])
    for image_id in ("https://h.example/a/1.png", "C:\\scans\\1.png", "1.jpg"):
        assert match_items([image_id, "1", "2"], pictures) == {image_id: pictures[0], "1": pictures[0]}
    with pytest.raises(InputError, match=r"'left/1\.png' and 'right/1\.png'"):
        match_items(["left/1.png", "right/1.png"], pictures)
