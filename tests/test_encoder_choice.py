"""Choosing among encoders by held-out grades. Nothing here is downloaded."""

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from project import CLASSES, digits
from scipy.special import softmax

from whosaid.config.backbone import Backbone
from whosaid.consensus.annotators import Annotators
from whosaid.consensus.opinions import Opinions
from whosaid.core.errors import InputError
from whosaid.data.prepared import Features
from whosaid.training.features.choice import GradedSample, compare, is_foreign

ITEMS = np.arange(400)


def question(truth, random, units=ITEMS):
    """Five graders, each right three times in four."""
    item, grader = np.divmod(np.arange(5 * len(truth)), 5)
    label = truth[item] ^ (random.random(len(item)) < 0.25)
    annotators = Annotators(Opinions.collapsed(item, grader, label, len(truth), 2))
    return GradedSample(
        np.arange(len(truth)), units[: len(truth)], annotators.posterior, softmax(annotators.evidence(), 1)
    )


def seeing(truth, clearness, random, width=8):
    return (random.normal(size=(len(truth), width)) + clearness * truth[:, None] * np.eye(width)[0]).astype("f4")


@pytest.mark.parametrize("seed", range(3))
def test_the_clearer_encoder_wins_whatever_its_place_width_or_units(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(2, size=400)
    candidates = {"dim": seeing(truth, 0.5, random), "noise": seeing(truth, 0, random, 500)}
    choice = compare(candidates | {"clear": 1e-4 * seeing(truth, 3, random)}, [question(truth, random)])
    assert list(choice.chosen) == ["clear"]
    assert {score.name: score.gain for score in choice.candidates}["noise"] < 0.01


def test_a_choice_is_kept_unless_another_is_clearly_better():
    changes = []
    for random in map(np.random.default_rng, range(20)):
        truth = random.integers(2, size=400)
        candidates, grades = {name: seeing(truth, 1.5, random) for name in "ab"}, [question(truth, random)]
        changes.append(not compare(candidates, grades, ("b",), lambda *_: False).kept)
    assert sum(changes) <= 2
    assert "a" in compare(candidates | {"a": seeing(truth, 4, random)}, grades, ("b",)).chosen


def test_two_questions_that_need_an_encoder_each_get_both():
    random = np.random.default_rng(0)
    truths = random.integers(2, size=(2, 400))
    candidates = {"a": seeing(truths[0], 3, random), "b": 100 * seeing(truths[1], 3, random)}
    questions = [question(truth, random) for truth in truths]
    assert list(compare(candidates, questions).chosen) == ["a", "b"]
    assert list(compare(candidates, questions[1:]).chosen) == ["b"]


def test_an_encoder_gains_nothing_by_knowing_an_items_group():
    random = np.random.default_rng(0)
    groups = ITEMS // 4
    truth = random.integers(2, size=100)[groups]
    candidates = {"group": np.eye(100, dtype="f4")[groups], "class": seeing(truth, 1.5, random)}
    assert list(compare(candidates, [question(truth, random, groups)]).chosen) == ["class"]


@pytest.mark.parametrize("answers", ["rating", "tags"])
def test_ratings_and_tags_are_compared_in_any_unit(answers):
    random = np.random.default_rng(0)
    truth = random.normal(size=400)
    numbers = 1000 + 50 * truth[:, None] if answers == "rating" else 1.0 * (truth[:, None] > [0, 1, 9])
    candidates = {"dim": seeing(truth, 0.5, random), "clear": seeing(truth, 3, random)}
    choice = compare(candidates, [GradedSample(ITEMS, ITEMS, numbers)])
    assert list(choice.chosen) == ["clear"]
    if answers == "rating":  # the information of a Gaussian channel
        assert {own.name: own.gain for own in choice.candidates}["clear"] == pytest.approx(np.log(10) / 2, abs=0.1)


def test_too_few_grades_leave_the_first(project):
    project.settings |= {"methods": ["kernel-em"], "backbone": {"name": "pixels", "image_size": [4, 8]}}
    project.grades = [row for row in project.grades if row["image_id"] < "im016"]
    features = project.preprocess()
    assert (features.encoder.image_size, features.choice.items) == (4, 0)


@pytest.mark.parametrize("answer_type", ["rating", "tags"])
def test_each_question_of_a_run_has_a_say_unless_it_has_hardly_a_grade(project, answer_type):
    answers = [str(10 * n) for n in range(4)] if answer_type == "rating" else ["a", "a|b", "b", "none"]
    answer_of = dict(zip(CLASSES, answers, strict=True))
    for rows in (project.grades, project.reference):
        rows[:] = [row | {"grade": answer_of[row["grade"]], "question": "often"} for row in rows]
    project.grades += [row | {"question": "seldom"} for row in project.grades if row["image_id"] < "im012"]
    project.settings |= {"methods": ["kernel-em"], "backbone": {"name": "pixels", "image_size": [1, 8]}}
    project.settings |= {"answer_type": answer_type, "classes": None, "positive_classes": None}
    project.stages().prepare()
    [choice] = {str(Features.load(rows.parent).choice) for rows in project.folder.glob("work/features/**/rows.npz")}
    assert choice.startswith("pixels at 8 px is chosen on the grades")


def test_only_the_winner_embeds_the_rest_and_test_labels_have_no_say(project, monkeypatch):
    project.settings |= {"methods": ["kernel-em"], "backbone": {"name": "pixels", "image_size": [1, 8]}}
    first = project.preprocess()
    assert (first.encoder.image_size, first.choice.kept, first.choice.items) == (8, False, 120)
    caches = (project.folder / "cache").glob("pictures-*/*")
    assert sorted(len(list(cache.glob("entries/*/*"))) for cache in caches) == [120, 220]
    project.reference[160:] = [row | {"grade": CLASSES[0]} for row in project.reference[160:]]
    assert project.preprocess("retrain.force=true").choice.candidates == first.choice.candidates
    project.grades.pop()
    later = project.preprocess()
    assert (later.choice.kept, later.encoder, later.pictures_decoded) == (True, first.encoder, 0)


def test_candidates_that_cannot_be_downloaded_are_named_and_skipped(project, monkeypatch):
    def offline(*arguments, **options):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "model_info", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    texts = [f"Цифра {label}, строка {row}" for row, label in enumerate(digits()[1])]
    pd.DataFrame({"image_id": project.ids, "text": texts}).to_parquet(project.folder / "items.parquet")
    project.settings |= {"methods": ["kernel-em"], "backbone": {}}
    project.settings["data"]["items"] = "items.parquet"
    features = project.preprocess()
    assert features.encoder.name == "hashing"
    for name in ("e5-small-v2", "all-MiniLM-L6-v2", "multilingual-MiniLM-L12-v2"):
        assert any(f"{name} was skipped" in warning for warning in features.warnings)
    with pytest.raises(InputError, match=r"ours/a could not be downloaded.*ours/b could not"):
        project.preprocess("backbone.name=[ours/a, ours/b]")


def test_texts_in_other_languages_are_noticed():
    english = ["The soup was cold, and nobody came to our table.", "I would not go back."]
    others = ["Die Suppe war kalt, und niemand kam.", "La sopa estaba fría y nadie vino.", "スープが冷めていた。"]
    assert not is_foreign(english)
    assert all(is_foreign([*english, text]) for text in others)


def test_shared_keys_go_to_the_candidates_that_they_suit(project):
    listed = Backbone(name=["hashing", "ours/a", {"name": "ours/b", "prompt": "own"}], prompt="all", width=99).listed
    assert [(own.prompt, own.width) for own in listed.values()] == [(None, 99), ("all", None), ("own", None)]
    assert Backbone(name=["resnet18"]) == Backbone(name="resnet18")
    config = project.config("backbone.name=[pixels, {name: /models/a/net.onnx, mean: 0}, /models/b/net.onnx]")
    assert type(config).model_validate_json(config.model_dump_json()) == config
    assert "/models" not in config.backbone.public_name
    assert len(config.backbone.candidates("image")) == 2 + 4  # the last in each usual scaling
