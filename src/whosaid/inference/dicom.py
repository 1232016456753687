"""From a DICOM file to the 8-bit picture that a viewer would show.

No tag's value leaves this module: pydicom quotes values in its warnings, log records and errors, so all are withheld.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

from whosaid.inference.contents import ItemError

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


def decode_dicom(content: bytes, most_pixels: int, bit_depth: int | None) -> Image.Image:
    with _dataset(content) as dataset:
        _require_one_picture(dataset, most_pixels)
        shares = _brightness(dataset, _stored_values(dataset), bit_depth)
        # Where both say that the picture is inverted, they speak of the same inversion.
        inverted = (
            dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        )
        if inverted and shares.ndim == 2:
            shares = 1 - shares
        return Image.fromarray(np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)).convert("RGB")


def dicom_warning(content: bytes, most_pixels: int, bit_depth: int | None) -> str:
    """A doubt, or nothing. Only a deep picture without a window is decoded for it."""
    if not find_spec("pydicom"):  # decoding will tell, where it is lacking there too
        return ""
    with _dataset(content) as dataset:
        _require_one_picture(dataset, most_pixels)
        if dataset.BitsAllocated <= 8 or dataset.get("WindowCenter") is not None:
            return ""
        if 0 < _brightness(dataset, _stored_values(dataset), bit_depth).max() < 1 / 4:
            return (
                "it uses only the lowest quarter of its range, and is nearly blank. Check BitsStored and data.bit_depth"
            )
        return ""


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


def _brightness(dataset: Any, values: np.ndarray, bit_depth: int | None) -> np.ndarray:
    """From 0 for black to 1 for white, before any inversion."""
    from pydicom.pixels import apply_color_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, dataset)[..., :3]
        return colours / (255 if colours.max() <= 255 else 65535)
    if values.ndim == 3:
        return _by_bits(dataset, values, bit_depth)
    return _grey(dataset, values, bit_depth)


def _by_bits(dataset: Any, stored: np.ndarray, bit_depth: int | None) -> np.ndarray:
    """Writers that do not know the depth declare 16 bits, so only there does the setting count."""
    bits = dataset.BitsStored if dataset.BitsStored < 16 else bit_depth or dataset.BitsStored
    if bits < dataset.BitsStored and stored.max() >= 2**bits:
        raise ItemError(f"its values are higher than the {bits} bits of data.bit_depth or --bit-depth hold")
    return stored / np.float32(2**bits - 1)


def _holder(dataset: Any, sequence: str) -> Any:
    """Enhanced files keep a transform's tags in a functional group, and the others at the top."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := dataset.get(name)) and (own := groups[0].get(sequence)):
            return own[0]
    return dataset


def _grey(dataset: Any, stored: np.ndarray, bit_depth: int | None) -> np.ndarray:
    """The modality transform, then the first VOI table or window (PS3.3, C.11.1 and C.11.2)."""
    from pydicom.pixels import apply_modality_lut, apply_voi

    modality, voi = _holder(dataset, "PixelValueTransformationSequence"), _holder(dataset, "FrameVOILUTSequence")
    for name in ("RescaleSlope", "RescaleIntercept"):
        if modality.get(name) is None:  # present and empty, as anonymisers leave tags
            modality.pop(name, None)
    values = apply_modality_lut(stored, modality)
    if tables := voi.get("VOILUTSequence"):
        return apply_voi(np.rint(values).astype(np.int64), voi) / (2 ** tables[0].LUTDescriptor[2] - 1)
    if voi.get("WindowCenter") is not None and voi.get("WindowWidth") is not None:
        centre, width = (float(np.ravel(voi.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
        if width > 0:
            return _windowed(values.astype(np.float32), centre, width, voi.get("VOILUTFunction"))
    is_plain = stored.dtype.kind == "u" and np.array_equal(values, stored)
    if is_plain and (bit_depth or dataset.BitsStored < 16 or stored.max() >= 2**dataset.BitsStored / 4):
        return _by_bits(dataset, stored, bit_depth)
    # These are measurements that fill a small part of their type's range, which viewers stretch over their own.
    inside = values[stored != dataset.get("PixelPaddingValue")]
    lowest, highest = (float(inside.min()), float(inside.max())) if inside.size else (0.0, 0.0)
    return (values.astype(np.float32) - lowest) / (highest - lowest or 1)


def _windowed(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT":
        return (values - centre) / width + 0.5
    if width <= 1:
        return (values > centre - 0.5).astype(np.float32)
    return (values - (centre - 0.5)) / (width - 1) + 0.5
