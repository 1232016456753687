import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from dicom_files import dicom
from PIL import Image
from project import digits, encoded
from pydantic import TypeAdapter

from whosaid.cli.main import main
from whosaid.core.errors import InputError
from whosaid.data.set_aside import load_set_aside
from whosaid.inference.contents import Depth, ItemError
from whosaid.inference.decode import decode, examine
from whosaid.inference.encoder import EncoderSpec, with_encoder
from whosaid.training.features.encoders import plan_encoder

GREY = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
GREY[0, :2] = 0, 255
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


def in_bits(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def colour_png(values, significant=None):
    """Pillow writes no 16-bit colour."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0))
    declared = chunk(b"sBIT", bytes([significant] * 3)) if significant else b""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + header + declared + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, dtype, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, values.astype(dtype), **options)
    return content.getvalue()


def white_is_zero(values, **options):
    return tiff(values, "u2", photometric="miniswhite", **options)


@pytest.mark.parametrize(
    ("content", "bits", "expected"),
    [
        (encoded(in_bits(GREY, 12)), 12, GREY),
        (encoded(in_bits(GREY, 10), "TIFF"), 10, GREY),
        (encoded(in_bits(GREY, 12), "TIFF", tiffinfo={281: 4095}), None, GREY),
        (colour_png(in_bits(RGB, 12)), 12, RGB),
        (colour_png(in_bits(RGB, 10), significant=10), None, RGB),
        (colour_png(in_bits(RGB, 16), significant=12), None, RGB),  # scaled up, as the PNG standard asks
        (white_is_zero(in_bits(255 - GREY, 16)), None, GREY),
        (encoded(np.where(GREY == 255, 1.02, GREY / 255).astype(np.float32), "TIFF"), None, GREY),
        (encoded(GREY.astype(np.int32), "TIFF"), None, GREY),
    ],
    ids=["12", "10", "declared", "colour", "sBIT", "scaled sBIT", "white is zero", "float overshoot", "int32"],
)
def test_deep_pictures_give_the_pixels_that_were_stored(content, bits, expected):
    np.testing.assert_array_equal(decode(content, depth=Depth(bits)), Image.fromarray(expected).convert("RGB"))
    assert not examine(content, Depth(bits)).warning


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
def test_every_layout_of_tiff_gives_the_same_pixels(byteorder, compression):
    options = {"byteorder": byteorder, "compression": compression}
    grey = [tiff(GREY / 255, "f4", **options), tiff(in_bits(GREY, 15), "i2", **options)]
    grey += [tiff(GREY - 128.0, "i1", **options), white_is_zero(in_bits(255 - GREY, 16), **options)]
    if byteorder == "<":
        grey += [tiff(GREY / 255, "f8", **options), tiff(GREY * 16843009.0, "u4", **options)]
    for content in grey:
        np.testing.assert_allclose(np.asarray(decode(content), int)[..., 0], GREY, atol=1)
    interleaved = tiff(in_bits(RGB, 12), "u2", photometric="rgb", **options)
    np.testing.assert_array_equal(decode(interleaved, depth=Depth(12)), RGB)
    planes = tiff(in_bits(RGB, 12).transpose(2, 0, 1), "u2", photometric="rgb", planarconfig="separate", **options)
    if compression:
        with pytest.raises(ItemError, match="only the high byte"):
            decode(planes, depth=Depth(12))
    else:
        np.testing.assert_array_equal(decode(planes, depth=Depth(12)), RGB)


def test_what_has_to_be_assumed_draws_a_warning():
    assert "low 12 of 16 bits" in examine(encoded(in_bits(GREY, 12))).warning
    assert "low 10 of 16 bits" in examine(colour_png(in_bits(RGB, 10))).warning
    assert "reach only 0.01" in examine(encoded(GREY.astype(np.float32) / 25500, "TIFF")).warning
    signed = encoded(GREY.astype(np.int32) * 8 - 1020, "TIFF")
    assert "-1020 is black and 1020 white" in examine(signed).warning
    np.testing.assert_array_equal(np.asarray(decode(signed))[..., 0], GREY)
    pages = encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)] * 2)
    assert "2 of its 3 pages are unused" in examine(pages).warning


def test_a_tiff_of_a_rare_type_is_not_called_an_unknown_format():
    tifffile.imwrite(content := io.BytesIO(), RGB.astype(np.float32), photometric="rgb")
    with pytest.raises(ItemError, match="colour in floats"):
        decode(content.getvalue())


def test_a_picture_beyond_the_stated_depth_is_not_clipped():
    with pytest.raises(ItemError, match="more than the 12 bits"):
        decode(encoded(in_bits(GREY, 16)), depth=Depth(12))


def test_a_released_model_decodes_as_it_learned():
    released = with_encoder({"preparation": {"image_size": 6, "normalize": "resize"}})["encoder"].preparation
    negative = released.apply(white_is_zero(in_bits(255 - GREY[:, :6], 16)))
    np.testing.assert_array_equal(negative[..., 0], 255 - GREY[:, :6])
    high_bytes = released.apply(colour_png(in_bits(RGB[:, :6], 10), significant=10))
    np.testing.assert_array_equal(high_bytes, in_bits(RGB[:, :6], 10) >> 8)


@pytest.mark.parametrize(("bits", "write"), [(10, encoded), (14, dicom)], ids=["png", "dicom"])
def test_the_training_pictures_settle_the_depth_for_all(project, bits, write):
    pixels = digits()[0] // np.where(np.arange(220) % 2, 1, 8).astype(np.uint8)[:, None, None]  # half are dim
    for number, (image_id, picture) in enumerate(zip(project.ids, pixels, strict=True)):
        project.picture(image_id).write_bytes(write(in_bits(picture, 16 if number in (5, 201, 203) else bits)))
    snapshot = project.ingest()
    assert snapshot.manifest.items.form.bit_depth == bits
    assert [item.image_id for item in load_set_aside(*project.at("snapshot"))] == ["im005", "im201", "im203"]
    stored = plan_encoder(project.config().backbone, "resize", snapshot.manifest.items).spec.to_json()
    served = TypeAdapter(EncoderSpec).validate_python(stored).preparation
    for number in (210, 211):
        np.testing.assert_array_equal(served.apply(project.picture(f"im{number}").read_bytes())[..., 0], pixels[number])


def test_a_mix_of_depths_is_refused_unless_the_config_calls_the_pictures_dark(project):
    for number, (image_id, picture) in enumerate(zip(project.ids, digits()[0], strict=True)):
        project.picture(image_id).write_bytes(encoded(in_bits(picture, 16 if number % 3 else 12)))
    with pytest.raises(InputError, match=r"(?s)40 of 120 training pictures.*data.bit_depth: 16.*im000.png: 12 bits"):
        project.ingest()
    assert len(project.ingest("data.bit_depth=16").images) == 220


def test_floats_that_would_be_black_are_refused(project):
    for image_id, picture in zip(project.ids, digits()[0], strict=True):
        project.picture(image_id).write_bytes(encoded(picture.astype(np.float32) / 65535, "TIFF"))
    with pytest.raises(InputError, match="120 of 120 training pictures would be nearly black"):
        project.ingest()


def test_only_deep_pictures_leave_the_cache_when_their_decoding_changes(project):
    plain = project.ingest().images["sha256"].to_pylist()
    project.picture("im003").write_bytes(encoded(in_bits(GREY, 12)))
    keys = project.ingest().images["sha256"].to_pylist()
    with_depth = project.ingest("data.bit_depth=14")
    changed = [a != b for a, b in zip(keys, with_depth.images["sha256"].to_pylist(), strict=True)]
    assert np.flatnonzero(changed).tolist() == [3]
    assert keys[4:] == plain[4:]


@pytest.mark.parametrize(
    ("case", "flags", "warning"),
    [
        ("deep-pictures-range", [], "declares no range"),
        ("white-is-zero-16", [], ""),
        ("multi-page-tiff", [], "2 of its 3 pages"),
        ("deep-pictures-dark/pics/*12*", [], ""),
    ],
)
def test_normalize_crops_the_shared_cases_alike(real_data, tmp_path, capsys, case, flags, warning):
    assert main(["normalize", str(real_data / "cases" / case), "--output", str(tmp_path), "--size=120", *flags]) == 0
    said = capsys.readouterr().err
    assert warning in said if warning else not said
    crops = [np.asarray(Image.open(path))[..., 0] for path in tmp_path.glob("*.png")]
    assert crops
    assert [np.median(crop) for crop in crops] == pytest.approx([115] * len(crops), abs=1)
