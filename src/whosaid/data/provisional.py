"""What stands in for a reference until there is one: held-out images, labelled by their graders' consensus."""

from collections.abc import Collection, Mapping

import numpy as np

from whosaid.config import Config
from whosaid.consensus.opinions import Opinions
from whosaid.consensus.posterior import AUTO, class_posterior, most_likely
from whosaid.data.labels import classes_in, labels_of
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.set_aside import exclude_grades
from whosaid.data.splits import SPLITS, draw

NOTICE = (
    "this run is provisional. It has no data.reference, so it is tested against the graders' consensus on held-out "
    "images, which hides the mistakes that they share. `whosaid regrade --adjudicate` says which images to adjudicate."
)
TEST_SHARE = 0.1


def provisional_reference(
    config: Config, grades: TextTable, groups: Mapping[str, str], trusted: Collection[str] = ()
) -> dict[str, TextTable]:
    """Like `read_reference`, with test rows only. Images with a trusted label, and their groups, stay in training.

    Validation takes the lowest draws and this the highest, so a reference can arrive without moving any other image.
    """
    grades = exclude_grades(grades, config.data, {})[0]
    classes = config.classes or classes_in([grades])
    grades = grades.where(grades.filled("image_id"))
    image_ids, grader_ids = grades.distinct("image_id"), grades.distinct("grader_id")
    image, label = grades.codes("image_id", image_ids), labels_of(grades, classes)

    lowest = max(1 - TEST_SHARE, config.data.validation_share)
    learned = {groups.get(image_id, image_id) for image_id in trusted}
    units = (groups.get(image_id, image_id) for image_id in image_ids)
    held_out = np.array([unit not in learned and draw(unit) >= lowest for unit in units], bool)
    consensus = np.zeros(len(image_ids), int)
    if held_out.any():
        votes = Opinions.collapsed(image, grades.codes("grader_id", grader_ids), label, len(image_ids), len(classes))
        consensus = most_likely(class_posterior(votes, AUTO), image_ids)[0]
    held_out &= np.isin(consensus, label[~held_out[image]])  # or its class would be unknown to the run

    further = [key for key in map(column_key, config.report.columns) if grades.has(key)]
    test = grades.take(np.unique(image, return_index=True)[1][held_out])
    test = test.with_columns(
        {"grade": [classes[label] for label in consensus[held_out]]},
        drop=[key for key in grades.keys if key not in ("image_id", *further)],
    )
    return {split: test if split == "test" else test.take(np.zeros(0, int)) for split in SPLITS}
