import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from slow import SLOW

import whosaid
from whosaid.core.outliers import wild_rows
from whosaid.inference.text_encoders import HashedWords
from whosaid.training import estimator

random = np.random.default_rng(0)
TRUTH = np.arange(60) % 3
X = 4 * np.eye(3)[TRUTH] + random.normal(size=(60, 3))
GAPS = random.random((60, 4)) < [0, 0.4, 0.4, 0.4]
ANSWERS = np.where(random.random((60, 4)) < 0.7, TRUTH[:, None], random.integers(3, size=(60, 4)))
Y = np.where(GAPS, np.nan, ANSWERS)
IDS = [f"item{row:02}" for row in range(60)]
ROWS = [(IDS[row], f"grader{column}", ANSWERS[row, column]) for row, column in zip(*np.nonzero(~GAPS), strict=True)]


@pytest.fixture(scope="module")
def expected():
    return whosaid.CrowdClassifier().fit(X, Y).predict_proba(X)


@pytest.mark.parametrize(
    "y",
    [
        np.where(GAPS, -1, ANSWERS),
        np.ma.array(ANSWERS, mask=GAPS),
        np.where(GAPS, None, np.array(["a", "b", "c"])[ANSWERS]).tolist(),
        np.where(GAPS, "nan", np.array(["a", "b", "c"])[ANSWERS]),
        np.where(GAPS, -1, ANSWERS).astype(str),
        np.where(GAPS, "", np.array(["a", "b", "c"])[ANSWERS]),
        pd.DataFrame(Y).astype("Int64"),
        whosaid.read_grades(ROWS),
    ],
    ids=["minus one", "masked", "lists", "nan as text", "minus one as text", "empty text", "nullable", "grades"],
)
def test_every_form_of_y_gives_the_same_model(y, expected):
    assert whosaid.CrowdClassifier().fit(X, y).predict_proba(X) == pytest.approx(expected, abs=1e-3)


def test_tables_are_matched_by_their_ids():
    features = pd.DataFrame(X, index=IDS).sample(frac=1, random_state=0)
    for y in (pd.DataFrame(Y, index=IDS), whosaid.read_grades(ROWS)):
        model = whosaid.CrowdClassifier().fit(features, y, trusted={"item00": 2})
        assert (model.predict(X).astype(int) == TRUTH).mean() > 0.9
        assert model.consensus_[features.index.get_loc("item00")].tolist() == [0, 0, 1]


def test_a_column_of_ids_is_no_grader_and_two_spellings_are_refused():
    names = pd.DataFrame(np.array(["cat", "dog", "eel"])[ANSWERS])
    with pytest.raises(ValueError, match="Column 4 of y differs in every row, starting with 'item00'"):
        whosaid.CrowdClassifier().fit(X, names.assign(image=IDS))
    with pytest.raises(ValueError, match="'Cat' and 'cat' may be one class or two"):
        whosaid.CrowdClassifier().fit(X, names, trusted={3: "Cat"})


def test_ids_that_match_only_in_part_are_never_paired_by_position():
    features, y = pd.DataFrame(X, index=IDS)[::-1], pd.DataFrame(Y, index=IDS)
    assert whosaid.CrowdClassifier().fit(features, y[5:]).score(X, TRUTH) > 0.9
    with pytest.raises(ValueError, match="has 'other', which that of X lacks"):
        whosaid.CrowdClassifier().fit(features, y.rename({"item00": "other"}))


def test_rows_in_the_order_of_the_ids_numbers_are_refused():
    grades = whosaid.read_grades([(f"item{int(item[4:])}", grader, grade) for item, grader, grade in ROWS])
    pipeline, order = make_pipeline(StandardScaler(), whosaid.CrowdClassifier()), np.argsort(np.arange(60).astype(str))
    with pytest.raises(ValueError, match="10 comes before 2"):
        pipeline.fit(X, grades)
    assert pipeline.fit(X[order], grades).score(X, TRUTH) > 0.9


def test_a_mapping_of_trusted_labels_never_lands_on_other_rows():
    def scores(features, trusted):
        return cross_val_score(whosaid.CrowdClassifier(), features, Y, cv=KFold(2), params={"trusted": trusted})

    mapping = {row: TRUTH[row] for row in range(1, 60, 2)}
    assert scores(pd.DataFrame(X), mapping) == pytest.approx(scores(X, np.where(np.arange(60) % 2, TRUTH, -1)))
    with pytest.raises(ValueError, match="numbers its rows anew"):
        scores(X, {row: TRUTH[row] for row in range(20)})
    pipeline = make_pipeline(StandardScaler(), whosaid.CrowdClassifier()).fit(X, Y, crowdclassifier__trusted={0: 2})
    assert pipeline[-1].consensus_[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize("gap", [-1, 9, "unsure"])
def test_one_value_can_be_named_as_the_gap(gap, expected):
    y = np.where(GAPS, gap, ANSWERS.astype(type(gap)))
    assert whosaid.CrowdClassifier(missing=gap).fit(X, y).predict_proba(X) == pytest.approx(expected, abs=1e-3)


def test_exact_copies_are_no_further_evidence():
    features = np.hstack([X, np.random.default_rng(1).normal(size=(60, 9))])
    once = whosaid.CrowdClassifier().fit(features, Y)
    thrice = whosaid.CrowdClassifier().fit(np.tile(features, (3, 1)), np.tile(Y, (3, 1)))
    assert thrice.predict_proba(features + 1) == pytest.approx(once.predict_proba(features + 1))
    assert thrice.consensus_ == pytest.approx(np.tile(once.consensus_, (3, 1)))


def test_rare_words_are_no_wild_values_and_a_code_among_them_is():
    random = np.random.default_rng(1)
    texts = [" ".join(map(str, random.zipf(1.1, length))) for length in random.choice([1, 3, 40, 900], 80)]
    vectors = HashedWords(8192).encode(texts)
    assert not wild_rows(vectors)
    vectors[9, np.flatnonzero(vectors[10])[0]] = 999
    assert list(wild_rows(vectors)) == [9]
    vectors[7] = -9999
    assert 7 in wild_rows(vectors)


def test_many_spammers_do_not_swap_the_classes():
    features, truth = load_breast_cancer(return_X_y=True)
    random = np.random.default_rng(1)  # a draw on which the grades' own consensus leans the wrong way
    rows, skills = random.permutation(len(truth))[:200], [0.9, 0.8, 0, 0, 0, 0, 0, 0]
    y = np.full((200, 8), np.nan)
    for item, row in enumerate(rows):
        for grader in random.choice(8, 3, replace=False):
            y[item, grader] = truth[row] if random.random() < skills[grader] else random.integers(2)
    assert whosaid.CrowdClassifier().fit(features[rows], y).score(features, truth) > 0.9


def test_minus_one_can_be_a_class():
    assert whosaid.CrowdClassifier().fit(X, Y - 1).classes_.tolist() == [-1, 0, 1]
    assert whosaid.CrowdClassifier().fit(X, np.where(GAPS, -1, ANSWERS % 2)).classes_.tolist() == [0, 1]
    for doubtful in (ANSWERS - 1, TRUTH - 1, np.c_[Y, np.full(60, -1)]):
        with pytest.raises(ValueError, match="may be a gap or a class"):
            whosaid.CrowdClassifier().fit(X, doubtful)
    assert whosaid.CrowdClassifier(missing=[]).fit(X, ANSWERS - 1).classes_.tolist() == [-1, 0, 1]


def test_trusted_labels_are_enough():
    model = whosaid.CrowdClassifier().fit(X, np.full((60, 1), np.nan), trusted=np.where(np.arange(60) < 30, TRUTH, -1))
    assert model.score(X, TRUTH) > 0.9


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"y": Y[:50]}, "60 rows"),
        ({"y": Y * np.nan}, "no grade"),
        ({"y": Y + 0.5}, "continuous"),
        ({"y": Y, "trusted": {0: "cat"}}, "mix numbers and text"),
        ({"y": Y, "trusted": {60: 1}}, "not one row"),
        ({"y": Y, "groups": [1, 2]}, "groups"),
        ({"y": whosaid.read_grades(ROWS[:20])}, "image_ids"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        whosaid.CrowdClassifier().fit(X, **arguments)


def test_it_works_in_scikit_learns_tools(expected):
    model = pickle.loads(pickle.dumps(clone(whosaid.CrowdClassifier()).fit(X, Y)))
    assert np.array_equal(model.predict_proba(X), expected)
    assert cross_val_score(make_pipeline(StandardScaler(), whosaid.CrowdClassifier()), X, Y, cv=KFold(2)).min() > 0.6


@SLOW
@pytest.mark.parametrize("model", [whosaid.CrowdClassifier(missing=[]), whosaid.CrowdRegressor()])
def test_scikit_learns_own_checks(model):
    gaps = "y is items by graders, and NaN is a gap"
    check_estimator(
        model,
        expected_failed_checks={"check_supervised_y_2d": gaps, "check_supervised_y_no_nan": gaps},
    )


def test_the_example_runs():
    assert doctest.testmod(estimator) == (0, 13)


def test_it_loads_neither_tensorflow_nor_mlflow():
    code = "import sys, whosaid; whosaid.CrowdClassifier; assert not {'tensorflow', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("miscoded", [False, True])
def test_trusted_labels_that_contradict_the_graders_draw_a_warning(miscoded, recwarn):
    random, truth = np.random.default_rng(0), np.arange(150) % 3
    features = 3 * np.eye(3)[truth] + random.normal(size=(150, 3))
    grades = np.where(random.random((150, 3)) < 0.7, truth[:, None], random.integers(3, size=(150, 3)))
    whosaid.CrowdClassifier().fit(features, grades, trusted={row: (truth[row] + miscoded) % 3 for row in range(45)})
    assert ["contradicts" in str(warning.message) for warning in recwarn] == [True] * miscoded
