"""The model card: data, method, measured figures and limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whosaid.config import Config
from whosaid.consensus.graders.reliability import wilson
from whosaid.core.code_version import code_version
from whosaid.evaluation.report.diagnosis import Diagnosis
from whosaid.evaluation.report.render import render
from whosaid.evaluation.served_figures import describe_serving
from whosaid.inference.contents import NOUNS
from whosaid.inference.encoder import EncoderSpec

FILE = "MODEL_CARD.md"
_FEW_IMAGES = 20


def model_card(config: Config, results: Mapping[str, Any], diagnosis: Diagnosis, encoder: EncoderSpec) -> str:
    confusion, classes = diagnosis.confusion, np.array(diagnosis.classes, object)
    images, right = confusion.sum(axis=1), confusion.diagonal()
    weakest = min(np.flatnonzero(images), key=lambda label: right[label] / images[label])
    return render(
        "card.md.jinja",
        config=config,
        results=results,
        encoder=encoder,
        noun=NOUNS[encoder.kind],
        serving=describe_serving(results),
        code_version=code_version(),
        error_interval=wilson(images.sum() - right.sum(), images.sum()),
        weakest=(classes[weakest], right[weakest], images[weakest]),
        scarce=classes[images < _FEW_IMAGES].tolist(),
        few=_FEW_IMAGES,
    )
