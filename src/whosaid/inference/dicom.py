"""From a DICOM file to the 8-bit picture that a viewer would show.

No tag's value leaves this module: pydicom quotes values in its warnings, log records and errors, so all are withheld.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from whosaid.inference.contents import Depth, Examination, ItemError, beyond_depth, usual_bits

LIBRARIES = ("pydicom", "pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg")
LACKS_DECODER = f"which needs these packages: {', '.join(LIBRARIES)}"


@contextmanager
def _dataset(content: bytes) -> Iterator[Any]:
    try:
        import pydicom
    except ImportError:
        raise ItemError(f"a DICOM file, {LACKS_DECODER}") from None
    logging.getLogger("pydicom").setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        yield pydicom.dcmread(io.BytesIO(content), force=True)
    except (ItemError, MemoryError):
        raise
    except Exception as error:
        raise ItemError(f"corrupt DICOM file ({type(error).__name__})") from None


def may_show_patient(content: bytes) -> bool:
    """Whether the file says that names or dates are burned into its pixels."""
    with _dataset(content) as dataset:
        return dataset.get("BurnedInAnnotation") == "YES"


def decode_dicom(content: bytes, most_pixels: int, depth: Depth) -> Image.Image:
    with _dataset(content) as dataset:
        _require_one_picture(dataset, most_pixels)
        shares = _brightness(dataset, _stored_values(dataset), depth)[0]
        # Where both say that the picture is inverted, they speak of the same inversion.
        inverted = (
            dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        )
        if inverted and shares.ndim == 2:
            shares = 1 - shares
        return Image.fromarray(np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)).convert("RGB")


def examine_dicom(content: bytes, most_pixels: int, depth: Depth) -> Examination:
    """Only a deep picture without a window is decoded for it."""
    with _dataset(content) as dataset:
        _require_one_picture(dataset, most_pixels)
        if dataset.BitsAllocated <= 8 or dataset.get("WindowCenter") is not None:
            return Examination()
        shares, bits = _brightness(dataset, _stored_values(dataset), depth)
        doubt = "it uses only the lowest quarter of its range, and is nearly blank. Check BitsStored and data.bit_depth"
        return Examination(doubt if 0 < np.nan_to_num(shares).max() < 1 / 4 else "", bits)


def _require_one_picture(dataset: Any, most_pixels: int) -> None:
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ItemError("a DICOM file without a picture, or one that was cut short")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ItemError(f"a DICOM file with {frames:,} frames. Save the frame that was graded as a file of its own")
    if dataset.Rows * dataset.Columns > most_pixels:
        raise ItemError(f"more than {most_pixels:,} pixels")


def _stored_values(dataset: Any) -> np.ndarray:
    """YBR colour comes back as RGB."""
    from pydicom import uid
    from pydicom.pixels import get_decoder, pixel_array

    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        available = get_decoder(syntax).is_available
    except NotImplementedError:
        raise ItemError("a DICOM file in a video or private transfer syntax. Save it uncompressed") from None
    if not available:
        raise ItemError(f"a DICOM file in {syntax.name}, {LACKS_DECODER}. Install whosaid's extra dicom-jpeg")
    # Decoders of lossy JPEG differ in their last bits, and Pillow's is the one for plain JPEG files.
    return pixel_array(dataset, decoding_plugin="pillow" if syntax == uid.JPEGBaseline8Bit else "")


def _brightness(dataset: Any, stored: np.ndarray, depth: Depth) -> tuple[np.ndarray, int]:
    """From 0 for black to 1 for white, before any inversion; and the bits in use, where the file leaves them open."""
    from pydicom.pixels import apply_color_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        if depth.rules < 3:
            return colours / (255 if colours.max() <= 255 else 65535), 0
        every_index = np.arange(2**dataset.BitsStored).astype(stored.dtype)
        return colours / _white_of(apply_color_lut(every_index, dataset)[..., :3]), 0
    if stored.ndim == 3:
        return _by_bits(dataset, stored, depth), _bits_in_use(dataset, stored)
    return _grey(dataset, stored, depth)


def _white_of(table: np.ndarray) -> int:
    """A table may declare 16 bits and hold 12."""
    return 2 ** usual_bits(int(table.max()).bit_length()) - 1


def _bits_in_use(dataset: Any, stored: np.ndarray) -> int:
    """Writers that do not know the depth declare 16 bits, so only there is it open."""
    return int(stored.max()).bit_length() if dataset.BitsStored >= 16 else 0


def _by_bits(dataset: Any, stored: np.ndarray, depth: Depth) -> np.ndarray:
    bits = dataset.BitsStored if dataset.BitsStored < 16 else depth.bits or dataset.BitsStored
    if _bits_in_use(dataset, stored) > bits:
        raise beyond_depth(bits)
    return stored / np.float32(2**bits - 1)


def _holder(dataset: Any, sequence: str) -> Any:
    """Enhanced files keep a transform's tags in a functional group, and the others at the top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := dataset.get(name)) and (own := groups[0].get(sequence)):
            return own[0]
    return dataset


def _grey(dataset: Any, stored: np.ndarray, depth: Depth) -> tuple[np.ndarray, int]:
    """The modality transform, then the first VOI table or window (PS3.3, C.11.1 and C.11.2)."""
    from pydicom.pixels import apply_modality_lut, apply_voi

    modality, voi = _holder(dataset, "PixelValueTransformationSequence"), _holder(dataset, "FrameVOILUTSequence")
    for name in ("RescaleSlope", "RescaleIntercept"):
        if modality.get(name) is None:  # present and empty, as anonymisers leave tags
            modality.pop(name, None)
    values = apply_modality_lut(stored, modality)
    if tables := voi.get("VOILUTSequence"):
        entries, first, bits = tables[0].LUTDescriptor
        white = 2**bits - 1
        if depth.rules > 2 and bits == 16:
            white = _white_of(apply_voi(first + np.arange(entries or 2**16), voi))
        return apply_voi(np.rint(values).astype(np.int64), voi) / white, 0
    if voi.get("WindowCenter") is not None and voi.get("WindowWidth") is not None:
        centre, width = (float(np.ravel(voi.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
        if width > 0:
            return _windowed(values.astype(np.float32), centre, width, voi.get("VOILUTFunction")), 0
    is_plain = stored.dtype.kind == "u" and np.array_equal(values, stored)
    padding = _padding(dataset, stored) if depth.rules > 2 else np.zeros(stored.shape, bool)
    shown = np.where(padding, 0, stored)
    if is_plain and (depth.bits or dataset.BitsStored < 16 or shown.max() >= 2**dataset.BitsStored / 4):
        shares = _by_bits(dataset, shown, depth)
    else:  # measurements that fill a small part of their type's range, which viewers stretch over their own
        inside = values[~padding & (stored != dataset.get("PixelPaddingValue"))]
        lowest, highest = (float(inside.min()), float(inside.max())) if inside.size else (0.0, 0.0)
        shares = (values.astype(np.float32) - lowest) / (highest - lowest or 1)
    return np.where(padding, np.nan, shares), _bits_in_use(dataset, shown) if is_plain else 0


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray:
    """The pixels that only fill the rectangle. They are shown black (PS3.3, C.7.5.1.1.2)."""
    if (value := dataset.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    limit = dataset.get("PixelPaddingRangeLimit")
    ends = np.array([value, value if limit is None else limit]).astype(stored.dtype)  # some write -2000 unsigned
    return (ends.min() <= stored) & (stored <= ends.max())


def _windowed(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT":
        return (values - centre) / width + 0.5
    if width <= 1:
        return (values > centre - 0.5).astype(np.float32)
    return (values - (centre - 0.5)) / (width - 1) + 0.5
