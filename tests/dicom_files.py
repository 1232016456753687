"""Made-up DICOM files, with a made-up patient."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

PATIENT = {"PatientName": "Quibblewick^Zenobia", "PatientID": "MRN-7731905", "PatientBirthDate": "19470312"}


def dataset_of(pixels, photometric=None, bits=None, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3.4"
    photometric = photometric or ("RGB" if pixels.ndim == 3 else "MONOCHROME2")
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.update(PATIENT | tags)
    return dataset


def saved(dataset):
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def dicom(pixels, photometric=None, bits=None, **tags):
    return saved(dataset_of(pixels, photometric, bits, **tags))


def wrapped_jpeg(jpeg):
    """As fundus cameras write it: the JPEG stream as it is, in YBR."""
    dataset = dataset_of(np.asarray(Image.open(io.BytesIO(jpeg))))
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.PixelData = encapsulate([jpeg])
    dataset["PixelData"].VR = "OB"
    return saved(dataset)
