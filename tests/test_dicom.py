import io
import logging
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_files import PATIENT, dataset_of, dicom, saved, wrapped_jpeg
from PIL import Image
from project import drawn_camera, read_rows
from pydicom import Dataset, uid

from whosaid.cli.main import main
from whosaid.inference.contents import Depth, ItemError
from whosaid.inference.decode import decode, examine

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(32, 48), dtype=np.uint8)
RGB = RANDOM.integers(256, size=(32, 48, 3), dtype=np.uint8)
TWELVE_BITS = np.rint(GREY * (4095 / 255)).astype(np.uint16)
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"  # written by other toolkits


def shown(content):
    return np.asarray(decode(content)).astype(int)


def compressed(pixels, syntax, bits=None):
    dataset = dataset_of(pixels, bits=bits)
    dataset.compress(syntax)
    return saved(dataset)


def with_voi_table(bits=16):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 1000, 16])
    table.add_new("LUTData", "US", np.rint(np.linspace(0, 2**bits - 1, 256)).astype(int).tolist())
    return dicom(GREY.astype(np.uint16) + 1000, VOILUTSequence=[table], WindowCenter=0, WindowWidth=9)


def enhanced():
    window, group = Dataset(), Dataset()
    window.WindowCenter, window.WindowWidth = 628, 256
    group.FrameVOILUTSequence = [window]
    return dicom(GREY.astype(np.uint16) + 500, SharedFunctionalGroupsSequence=[group])


def in_ybr():
    return dicom(np.asarray(Image.fromarray(RGB).convert("YCbCr")), "YBR_FULL")


GREY_FILES = {
    "8 bits": lambda: dicom(GREY),
    "12 of 16 bits": lambda: dicom(TWELVE_BITS, bits=12),
    "MONOCHROME1": lambda: dicom(4095 - TWELVE_BITS, "MONOCHROME1", 12),
    "MONOCHROME1, said twice": lambda: dicom(255 - GREY, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "rescaled and windowed": lambda: dicom(
        GREY.astype(np.int16) + 400,
        RescaleSlope=2,
        RescaleIntercept=-1024,
        WindowCenter=[31.5, 0],
        WindowWidth=[511, 9],
    ),
    "low values, no window": lambda: dicom(GREY.astype(np.uint16) * 3),
    "empty rescale tags": lambda: dicom(GREY, RescaleSlope="", RescaleIntercept=""),
    "VOI table": with_voi_table,
    "VOI table of 12 bits that declares 16": lambda: with_voi_table(12),
    "enhanced": enhanced,
    "RLE": lambda: compressed(TWELVE_BITS, uid.RLELossless, 12),
    "JPEG 2000": lambda: compressed(TWELVE_BITS, uid.JPEG2000Lossless, 12),
}


@pytest.mark.parametrize("name", GREY_FILES)
def test_grey_files_give_the_picture_that_was_stored(name):
    np.testing.assert_array_equal(shown(GREY_FILES[name]()), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("dtype", "value", "limit"), [("int16", -3000, -2000), ("uint16", 65535, 65000)])
def test_a_range_of_padding_is_black_and_sets_no_scale(dtype, value, limit):
    stored = GREY.astype(dtype)
    stored[0, :3], stored[1, :2] = (value, limit, (value + limit) // 2), (0, 255)
    dataset = dataset_of(stored)
    for name, own in (("PixelPaddingValue", value), ("PixelPaddingRangeLimit", limit)):
        dataset.add_new(name, "SS" if own < 0 else "US", own)
    np.testing.assert_array_equal(shown(saved(dataset))[..., 0], np.where(abs(stored) > 255, 0, stored))


def test_a_palette_of_12_bits_is_as_bright_as_one_of_16():
    dataset = dataset_of(GREY // 8, "PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", np.linspace(0, 4095, 256).astype("<u2").tobytes())
    np.testing.assert_array_equal(shown(saved(dataset))[..., 0], GREY // 8)


def test_a_released_model_reads_a_table_as_it_learned():
    assert np.asarray(decode(with_voi_table(12), depth=Depth(rules=2))).max() == 16


def test_colour_files_give_the_picture_that_was_stored():
    np.testing.assert_array_equal(shown(dicom(RGB)), RGB)
    np.testing.assert_array_equal(shown(compressed(RGB, uid.JPEG2000Lossless)), RGB)
    np.testing.assert_allclose(shown(in_ybr()), RGB, atol=3)
    jpeg = drawn_camera(1)[0]
    np.testing.assert_allclose(shown(wrapped_jpeg(jpeg)), shown(jpeg), atol=1)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_equal_pydicoms(function):
    dataset = dataset_of(TWELVE_BITS, bits=12, WindowCenter=1500, WindowWidth=900, VOILUTFunction=function)
    expected = pydicom.pixels.apply_windowing(TWELVE_BITS, dataset) * 255 / 4095
    np.testing.assert_allclose(shown(saved(dataset))[..., 0], expected, atol=0.51)


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("MR_small_jpeg_ls_lossless", "MR_small"),
        ("MR_small_jp2klossless", "MR_small"),
        ("MR_small_bigendian", "MR_small"),
        ("MR_small_implicit", "MR_small"),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle"),  # lossless JPEG
    ],
)
def test_other_toolkits_transfer_syntaxes(name, plain):
    if "_jpeg_" in name:
        pytest.importorskip("libjpeg", reason="the extra dicom-jpeg is not installed; `make test` installs it")
    np.testing.assert_array_equal(*(shown((SAMPLES / f"{file}.dcm").read_bytes()) for file in (name, plain)))


def test_without_the_gpl_codec_the_message_names_its_extra(monkeypatch):
    monkeypatch.setattr("pydicom.pixels.decoders.base.Decoder.is_available", False)
    with pytest.raises(ItemError, match=r"JPEG-LS Lossless.*extra dicom-jpeg"):
        shown((SAMPLES / "MR_small_jpeg_ls_lossless.dcm").read_bytes())


def test_a_file_without_the_preamble():
    dataset, content = dataset_of(GREY), io.BytesIO()
    del dataset.file_meta
    dataset.save_as(content, implicit_vr=True)
    np.testing.assert_array_equal(shown(content.getvalue())[..., 0], GREY)


def test_a_nearly_blank_picture_draws_a_warning_and_the_setting_mends_it():
    colour = dicom(np.dstack([TWELVE_BITS] * 3))
    for content in (colour, dicom(TWELVE_BITS // 4, bits=14), dicom(TWELVE_BITS // 16, "MONOCHROME1", 12)):
        assert "lowest quarter" in examine(content).warning
    assert not any(examine(make()).warning for make in GREY_FILES.values())
    assert not examine(colour, Depth(12)).warning
    np.testing.assert_array_equal(decode(colour, depth=Depth(12)), np.dstack([GREY] * 3))
    with pytest.raises(ItemError, match="more than the 10 bits"):
        decode(dicom(TWELVE_BITS), depth=Depth(10))


def test_files_that_are_no_single_picture_say_so():
    for look in (decode, examine):
        with pytest.raises(ItemError, match="3 frames"):
            look(dicom(np.stack([GREY] * 3), "MONOCHROME2"))
    with pytest.raises(ItemError, match="without a picture"):
        decode((SAMPLES / "rtplan.dcm").read_bytes())


def test_damage_never_brings_a_tag_into_a_message(caplog, recwarn, capfd):
    caplog.set_level(logging.DEBUG)
    name = PATIENT["PatientName"].encode()
    whole = dicom(GREY, WindowCenter="1" * 16, WindowWidth=9, SpecificCharacterSet="ISO_IR 100")
    files = [whole.replace(b"1" * 16, name[:16]), whole.replace(b"ISO_IR 100", name[:10])]
    files.append(whole.replace(b"MONOCHROME2", name[:11]))
    for seed in range(200):
        random, damaged = np.random.default_rng(seed), bytearray(whole)
        damaged[random.integers(132, 600)] = random.integers(256)
        files.append(bytes(damaged))
    errors = []
    for content in files:
        try:
            decode(content)
        except ItemError as error:
            errors.append(str(error))
    assert len(errors) > 20
    said = " ".join([*errors, caplog.text, *capfd.readouterr(), *(str(warning.message) for warning in recwarn)])
    assert not [value for value in PATIENT.values() if value[:6] in said]


def test_normalize_finds_dicom_without_a_suffix(tmp_path):
    jpeg = drawn_camera(2)[0]
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "plain.jpg").write_bytes(jpeg)
    (tmp_path / "in" / "1.2.840.7").write_bytes(wrapped_jpeg(jpeg))
    assert main(["normalize", str(tmp_path / "in"), "--output", str(tmp_path / "out"), "--size=64"]) == 0
    of_dicom, of_jpeg = read_rows(tmp_path / "out" / "disks.csv")
    assert (of_dicom["status"], of_dicom["crop"]) == ("ok", "1.2.840.7.png")
    assert float(of_dicom["radius"]) == pytest.approx(float(of_jpeg["radius"]), abs=0.5)
