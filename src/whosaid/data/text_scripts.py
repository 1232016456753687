"""Noticing texts that the default encoder, which knows English alone, cannot read."""

import unicodedata
from itertools import islice

from whosaid.config.backbone import Backbone
from whosaid.data.items import read_items
from whosaid.data.screening import Screening

_TEXTS_READ = 100
_CHARACTERS_READ = 200


def script_warnings(backbone: Backbone, screening: Screening) -> list[str]:
    if backbone.name or screening.traits.kind != "text":
        return []
    locations = [item.location for item in islice(screening.usable.values(), _TEXTS_READ)]
    starts = (content.decode()[:_CHARACTERS_READ] for _, content in read_items(locations, screening.traits.form))
    latin = ["LATIN" in unicodedata.name(letter, "") for start in starts for letter in start if letter.isalpha()]
    if 2 * sum(latin) >= len(latin):
        return []
    return [
        "the texts are mostly not in the Latin alphabet, and the default encoder knows English alone. Set "
        "backbone.name to sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, or to hashing."
    ]
