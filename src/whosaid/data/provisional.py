"""What stands in for a reference until there is one: held-out items, labelled by their graders' consensus."""

from collections.abc import Collection, Mapping

import numpy as np

from whosaid.config import Config
from whosaid.consensus.answer_fit import answer_consensus
from whosaid.consensus.posterior import AUTO, class_posterior, most_likely
from whosaid.core.answer_model import answer_columns
from whosaid.core.question import Question
from whosaid.data.grades import Grades, usable_grades
from whosaid.data.labels import answers_of
from whosaid.data.readers.grade_files import GradeFiles
from whosaid.data.readers.table import TextTable, column_key
from whosaid.data.splits import draw

NOTICE = (
    "this run is provisional. No data.reference tests it, so it is tested against the graders' consensus on held-out "
    "items, which hides the mistakes that they share. `whosaid regrade --adjudicate` says which items to adjudicate."
)
TEST_SHARE = 0.1


def provisional_test_rows(
    config: Config, declared: Question, grades: TextTable, groups: Mapping[str, str], trusted: Collection[str] = ()
) -> TextTable:
    """As a reference has them. Items with a trusted label, and their groups, stay in training.

    Validation takes the lowest draws and this the highest, so a reference can arrive without moving any other item.
    """
    usable = usable_grades(GradeFiles(grades.where(grades.filled("image_id")), 0, []), config.data, declared)
    grades, image_ids = usable.table, usable.image_ids
    image = grades.codes("image_id", image_ids)
    lowest = max(1 - TEST_SHARE, config.data.validation_share)
    learned = {groups.get(image_id, image_id) for image_id in trusted}
    units = (groups.get(image_id, image_id) for image_id in image_ids)
    held_out = np.array([unit not in learned and draw(unit) >= lowest for unit in units], bool)
    consensus = np.zeros(len(image_ids), str)
    if held_out.any():
        consensus, is_known = _consensus(usable, answers_of(grades, usable.question)[~held_out[image]])
        held_out &= is_known

    further = [key for key in map(column_key, config.report.columns) if grades.has(key)]
    test = grades.take(np.unique(image, return_index=True)[1][held_out])
    others = [key for key in grades.keys if key not in ("image_id", *further)]
    return test.with_columns({"grade": list(map(str, consensus[held_out]))}, drop=others)


def _consensus(grades: Grades, taught: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's, and whether the `taught` answers have its class or tags, without which a run cannot know them."""
    question = grades.question
    if question.answer_type == "class":
        labels = most_likely(class_posterior(grades.votes, AUTO), grades.image_ids)[0]
        return np.array(question.classes, object)[labels], np.isin(labels, taught)
    predicted = answer_consensus(question, grades.answers).predicted
    columns = answer_columns(question, predicted)
    if question.answer_type == "rating":
        return columns["score" if question.is_numbered else "grade"], np.ones(len(predicted), bool)
    return columns["grade"], (predicted[:, ~taught.any(axis=0)] > 0.5).sum(axis=1) == 0
