"""Signs, in the grades as read, that something else was read than was meant."""

from collections import defaultdict

import numpy as np

from whosaid.config.reading import Reading
from whosaid.consensus.agreement import krippendorff_alpha
from whosaid.consensus.votes import Votes
from whosaid.core.classes import class_key
from whosaid.core.errors import bullet_list
from whosaid.data.readers.answer_columns import NEAR_CHANCE
from whosaid.data.readers.table import TextTable

_GRADES_COMPARED = 50_000
_FEWEST_IMAGES = 4
_FEWEST_OPINIONS = 20  # where the images are fewer


def chance_agreement(table: TextTable, reading: Reading) -> list[str]:
    image = table.row_codes(["image_id"])
    shared = np.bincount(image)[image] > 1
    table = table.where(shared & (image % (1 + shared.sum() // _GRADES_COMPARED) == 0))
    keys = {text: class_key(text) for text in table.distinct("grade")}
    no_class = {"", *map(class_key, reading.ungradable)}
    usable = table.among("grade", [text for text, key in keys.items() if key not in no_class])
    table = table.where(usable & ~table.among("grader_id", reading.exclude_graders)).translated("grade", keys)
    if not len(table):
        return []
    image, grader, label = (table.row_codes([key]) for key in ("image_id", "grader_id", "grade"))
    votes = Votes.collapsed(image, grader, label, image.max() + 1, label.max() + 1)
    compared = votes.graders_per_image()[votes.graders_per_image() > 1]
    is_enough = len(compared) >= _FEWEST_IMAGES or (len(compared) > 1 and compared.sum() >= _FEWEST_OPINIONS)
    alpha = krippendorff_alpha(votes) if is_enough else None
    if alpha is None or alpha >= NEAR_CHANCE:
        return []
    return [
        f"the graders' agreement is near chance (Krippendorff's alpha is {alpha:.2f}). Check that the columns that "
        "were read are graders and grades, and that all graders use the same codes."
    ]


def graders_spelt_alike(table: TextTable) -> list[str]:
    spellings = defaultdict(list)
    for name in table.distinct("grader_id"):
        spellings[class_key(name).rstrip(".")].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return (
        [f"graders who differ only in case or spacing, or by a last dot, are kept apart:{bullet_list(alike)}"]
        if alike
        else []
    )
