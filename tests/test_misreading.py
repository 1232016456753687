"""Tables that invite a wrong reading give the right one, or a refusal of which one suggestion does."""

import argparse
import json
import random
import shlex
from collections import Counter
from itertools import chain, product

import pytest
import yaml
from project import grade_rows

from whosaid import InputError, read_grades, read_questions
from whosaid.cli.grade_options import GradeSource, add_reading_options
from whosaid.config.reading import Reading
from whosaid.core.errors import Problems
from whosaid.data.readers.files import read_file

GRADERS = ["ana", "ben", "cho"]
IMAGES = [f"eye_{number:02}.jpg" for number in range(12)]
# Each grader is wrong once.
MATRIX = [[str((image + (image == 4 * grader + 1)) % 3) for grader in range(3)] for image in range(12)]
ROWS = [(image, grader, MATRIX[i][j]) for i, image in enumerate(IMAGES) for j, grader in enumerate(GRADERS)]
BY_GRADER = list(zip(*MATRIX, strict=True))


def text_of(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def wide(graders=GRADERS, **further):
    """Further columns are functions of the row's number."""
    rows = [[image, *MATRIX[i], *(cell(i) for cell in further.values())] for i, image in enumerate(IMAGES)]
    return text_of([["image", *graders, *further], *rows])


def transposed(fields, headings, respondent):
    return text_of(
        [[*fields, *headings], *([*respondent(name), *own] for name, own in zip(GRADERS, BY_GRADER, strict=True))]
    )


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "g.csv").write_text(text)
        return read_grades(tmp_path / "g.csv", **options)

    return read


PARSER = argparse.ArgumentParser()
add_reading_options(PARSER)


def readings(path, *flags):
    """The refusal, if any; and the grades by question, as they are read or as each suggestion reads them."""
    source, problems = GradeSource.of([str(path)], PARSER.parse_args(flags)), Problems()
    found = source.grades(problems, {})
    if not problems:
        return "", [found]
    cures = [readings(path, *flags, *shlex.split(cure)) for cure in source.suggest(problems)]
    assert not any(refusal for refusal, _ in cures), "a suggestion that does not work"
    return "\n".join(problems), [own for _, [own] in cures]


def rows_of(questions):
    return sorted(row + (name,) * (len(questions) > 1) for name, own in questions.items() for row in grade_rows(own))


@pytest.fixture
def refused(tmp_path):
    def refused(text, cause):
        (tmp_path / "g.csv").write_text(text)
        refusal, found = readings(tmp_path / "g.csv")
        assert cause in refusal.partition("These options")[0]
        return list(map(rows_of, found))

    return refused


RIGHT = {
    "confidence": wide(**{f"{name} confidence": lambda i: 1 + i % 2 for name in GRADERS}),
    "REDCap": wide(form_complete=lambda i: 2, other_complete=lambda i: 2),
    "a column of another kind": wide(clinic=lambda i: "NS"[i % 2], caption=lambda i: f"photo {i}"),
    "a count of graders and the expected class": wide(n_raters=lambda i: 2, expected=lambda i: i % 3),
    "a measure": wide(Visit=lambda i: 1 + i % 2),
    "worked out from the grades": wide(MV=lambda i: i % 3, worst_grade=lambda i: max(MATRIX[i])),
    "a count of each class": wide() + text_of([f"Grade {k}", *(own.count(k) for own in BY_GRADER)] for k in "012"),
    "a result": wide(Verdict=lambda i: i % 3, Overall=lambda i: i % 3, adjudication=lambda i: i % 3),
    "long, with a mean on the scale": text_of(
        [("image", "rater", "grade"), *ROWS, ("Mean", "ana", 1.08), ("Mean", "ben", 1), ("Mean", "cho", 0.83)]
    ),
    "total": wide() + "Total,13,13,10\n",
    "mean on the scale": wide() + "Mean,1,1,1\n",
    "long, with a total": text_of([("image", "rater", "grade"), *ROWS, ("Total", "", 36)]),
    "a note without a heading": wide().replace("\n", ",\n").replace("eye_05.jpg,2,0,2,", "eye_05.jpg,2,0,2,dark"),
    "a title as wide as the table": "Study,eyes,2024,spring\n\n" + wide(),
    "graders in rows": transposed(["rater"], IMAGES, lambda name: [name]),
    "graders in rows, no corner": transposed([""], IMAGES, lambda name: [name]),
    "Google Forms": transposed(
        ["Timestamp", "Name", "Score"],
        [f"Grade [{image}]" for image in IMAGES],
        lambda name: ["1/2/2024 9:15", name, 7],
    ),
    "pandas' split JSON": json.dumps({"columns": ["image", "rater", "label"], "index": [*range(36)], "data": ROWS}),
    "Stata's and a dump's empty cells": text_of(
        [("image", "rater", "grade"), *ROWS, (IMAGES[0], "dev", "."), (IMAGES[1], "dev", "\\N")]
    ),
    "Python lists": text_of([("image", "rater", "label"), *((i, j, f"['{k}']") for i, j, k in ROWS)]),
    "lists in a wide table": text_of(
        [["image", *GRADERS], *([i, *(f"[{k}]" for k in MATRIX[n])] for n, i in enumerate(IMAGES))]
    ),
}


@pytest.mark.parametrize(
    "graders",
    [
        ["site_A_reader", "site_B_reader", "reading_center"],
        ["glaucoma_specialist", "resident", "fellow"],
        ["human_label", "gpt4"],
        ["votes_ana", "votes_ben"],
        ["ana", "ana_retest", "ben", "ben_retest"],
        ["junior_ana", "junior_ben", "senior_ana", "senior_ben"],
        ["Li", "Li Wei", "Wang", "Wang Wei"],
        ["max", "ana", "ben"],
    ],
    ids="+".join,
)
@pytest.mark.parametrize("corner", ["image", "email"])
def test_graders_who_agree_are_read_whatever_their_names(read, corner, graders):
    rows = [[f"item{i}", *(row * 2)[: len(graders)]] for i, row in enumerate(MATRIX)]
    expected = [(row[0], grader, grade) for row in rows for grader, grade in zip(graders, row[1:], strict=True)]
    assert sorted(grade_rows(read(text_of([[corner, *graders], *rows])))) == sorted(expected)


def test_last_rows_with_other_ids_are_no_tally_although_they_add_up(read):
    assert len(read(wide() + text_of([f"extra {number}", 2, 2, 2] for number in range(6))).image_ids) == 18


@pytest.mark.parametrize("grades", [("0", "1", "9"), ("blurred",)])
def test_a_last_item_with_another_id_and_a_rare_grade_is_no_summary(read, grades):
    last = [("extra", *pair) for pair in zip(GRADERS, grades, strict=False)]
    assert grade_rows(read(text_of([("image", "rater", "grade"), *ROWS, *last]))) == sorted(ROWS + last)


def test_items_that_are_numbered_as_graders_might_be(read):
    assert read(wide().replace("image", "id").replace("eye_", "R00").replace(".jpg", "")).grader_ids == GRADERS


def test_a_crowds_sparse_matrix_loses_no_grader(read):
    chance = random.Random(0)
    rows = [[f"im{n}", *(str(n % 9) if chance.random() < 0.2 else "" for _ in range(20)), ""] for n in range(80)]
    rows[3][-1] = "40"  # a class that nobody else names
    assert "w20" in read(text_of([["image", *(f"w{n}" for n in range(21))], *rows])).grader_ids


def test_json_by_grader_is_a_doubt_although_graders_outnumber_items(read, refused):
    crowd = {f"w{n}": {EYES[i]: own[n % 3] for i, own in enumerate(MATRIX)} for n in range(20)}
    rows = sorted((item, grader, grade) for grader, own in crowd.items() for item, grade in own.items())
    assert refused(json.dumps(crowd), "outer keys")[0] == rows
    assert grade_rows(read(json.dumps({i: {j: own[i] for j, own in crowd.items()} for i in EYES}))) == rows


def test_numbered_graders_in_the_first_column(read):
    rows = [[f"rater {number}", *own] for number, own in enumerate(BY_GRADER)]
    assert read(text_of([["id", *range(101, 113)], *rows])).grader_ids == ["rater 0", "rater 1", "rater 2"]


def test_stray_quotes_around_the_whole_table(read):
    notes = ['"', *["a bit dark"] * 34, '"']
    rows = [[note, *row] for note, row in zip(notes, ROWS, strict=True)]
    with pytest.raises(InputError, match="stray quotes"):
        read(text_of([["notes", "image", "grader", "grade"], *rows]))


def test_prodigy_without_hashes_and_crowdflowers_json(read):
    prodigy = [{"image": i, "_annotator_id": j, "accept": [k], "answer": "accept"} for i, j, k in ROWS]
    judgments = [[{"worker_id": j, "data": {"stage": k}} for i, j, k in ROWS if i == image] for image in IMAGES]
    units = [
        {"data": {"image_url": i}, "results": {"judgments": own}} for i, own in zip(IMAGES, judgments, strict=True)
    ]
    for records in (prodigy, units):
        assert grade_rows(read("\n".join(map(json.dumps, records)))) == ROWS


@pytest.mark.parametrize("case", RIGHT)
def test_read_rightly(read, case):
    assert grade_rows(read(RIGHT[case])) == ROWS


@pytest.mark.parametrize(
    "graders",
    [
        ["A", "B", "C"],
        ["0", "1", "2"],
        ["JS", "MS", "Max"],
        ["quality_ana", "quality_ben", "quality_cho"],
        ["doctor", "expert", "nurse"],
        ["rater 1", "rater 2", "Smith"],
        ["Dr. Gold", "Dr Weight", "Prof. Lee"],
        ["DR. GOLD", "dr. weight", "PROF. LEE"],
        ["Tally", "Any", "Ben"],
        ["a.gold@site.org", "ben@clinic.org", "cho@uni.edu"],
        ["Grader 1 (final year)", "Grader 2", "Grader 3"],
    ],
)
def test_graders_with_odd_names_are_kept(read, graders):
    grades = read(wide(graders))
    assert (len(grades), grades.grader_ids, grades.warnings) == (36, sorted(graders), [])


def long(*further, header=("image", "rater", "label")):
    return text_of(
        [(*header, *further[::2]), *((*row, *(cell(n) for cell in further[1::2])) for n, row in enumerate(ROWS))]
    )


def records(shape):
    return {image: shape(dict(zip(GRADERS, own, strict=True))) for image, own in zip(IMAGES, MATRIX, strict=True)}


def lines(records):
    return "\n".join(json.dumps({"id": key, **own}) for key, own in records.items())


VOTES = [[own.count(str(k)) * (1 + i % 3) for k in range(3)] for i, own in enumerate(MATRIX * 4)]
COUNTS = {
    "equal totals": [["image", "a", "b", "c"], *([i, *map(MATRIX[i].count, "012")] for i in range(12))],
    "unequal totals": [["image", "a", "b", "c"], *([i, *n] for i, n in enumerate(VOTES))],
    "blanks for zeros": [["image", "a", "b", "c"], *([i, *(k or "" for k in n)] for i, n in enumerate(VOTES))],
    "classes named like graders": [
        ["image", "R0", "R1", "R2"],
        *([i, *map(MATRIX[i].count, "012")] for i in range(12)),
    ],
}


@pytest.mark.parametrize("case", COUNTS)
def test_vote_counts_name_no_graders(refused, case):
    assert refused(text_of(COUNTS[case]), "vote counts") == []


EYES = [f"Eye {number}" for number in range(12)]
AS_EYES = sorted((EYES[IMAGES.index(i)], j, k) for i, j, k in ROWS)
TWO = sorted([*((*row, "od") for row in ROWS), *((i, j, str(2 - int(k)), "os") for i, j, k in ROWS)])
DOUBTFUL = {
    "a finding a grader": (wide(**{f"{name}_rim": lambda i: i % 2 for name in GRADERS}), "only by chance", ROWS),
    "two scales": (wide(wet=lambda i: "ny"[i % 2], dim=lambda i: "ny"[i % 5 > 0]), "another scale", ROWS),
    "the highest grade": (wide(max=lambda i: max(MATRIX[i])), "max always has", ROWS),
    "an outsider": (wide(tray=lambda i: i // 3 % 3), "tray agree with the others only by chance", ROWS),
    "the commonest in another language": (wide() + "Modus,0,1,2\n", "'Modus' is unlike the other rows", ROWS),
    "a row of units": (wide().replace("\n", "\n(file),(0-2),(0-2),(0-2)\n", 1), "row 2: '(file)'", ROWS),
    "a total in another language": (wide() + "Yhteensä,13,13,10\n", "unlike the other rows", ROWS),
    "a total without a name": (wide() + ",13,13,10\n", "unlike the other rows", ROWS),
    "no header": (text_of(ROWS), "no header", ROWS),
    "a grader's column of another name": (long(header=("image", "who", "label")), "no column named grader_id", ROWS),
    "no usual name": (long("p", lambda n: n % 2, header=("pic", "who", "says")), "", ROWS),
    "a row's number as id": (long("id", str, header=("frame", "rater", "label")), "It may be frame", ROWS),
    "the true class": (long("class", lambda n: n // 3 % 3, header=("image", "rater", "says")), "It may be says", ROWS),
    "a consensus among the graders": (long() + "eye_00.jpg,consensus,0\n", "'consensus' would be a grader", ROWS),
    "a wide table with the true label": (wide(label=lambda i: i % 3), "no column named grader_id", ROWS),
    "a question under another name": (text_of([("image", "rater", "label", "which"), *TWO]), "which tells", TWO),
    "a question headed as a remark": (text_of([("image", "rater", "label", "note_type"), *TWO]), "note_type", TWO),
    "an item's two eyes": (
        text_of([("subject", "rater", "label", "eye"), *TWO]),
        "eye tells",
        sorted((f"{i}/{eye}", j, k) for i, j, k, eye in TWO),
    ),
    "a shared account": (long("user", lambda n: "admin", header=("image", "by", "label")), "by tells", ROWS),
    "ids headed as a remark": (long(header=("comment_id", "rater", "label")), "no column named image_id", ROWS),
    "a true grade on another scale": (
        long("grade", lambda n: "xyz"[n // 3 % 3], header=("image", "rater", "says")),
        "It may be says",
        ROWS,
    ),
    "a subtotal": (wide().replace("eye_06", "Summa,7,6,8\neye_06"), "row 8: 'Summa' is unlike", ROWS),
    "two header rows": (
        ",ana,,ben,,cho,\nimage,od,os,od,os,od,os\n"
        + text_of([i, *chain(*((k, 2 - int(k)) for k in own))] for i, own in zip(IMAGES, MATRIX, strict=True)),
        "several questions a grader",
        TWO,
    ),
    "a column a question": (
        text_of([("image", "rater", "od", "os"), *((i, j, k, 2 - int(k)) for i, j, k in ROWS)]),
        "no column named grade",
        TWO,
    ),
    "a column a grader and question": (
        wide(
            [f"{j}_od" for j in GRADERS],
            **{f"{j}_os": lambda i, n=n: 2 - int(MATRIX[i][n]) for n, j in enumerate(GRADERS)},
        ),
        "several questions a grader",
        TWO,
    ),
    "graders in rows": (transposed([""], EYES, lambda name: [name]), "with a row a grader", AS_EYES),
    "a form with another question": (
        transposed(["Timestamp", "Name", "How hard was it (0-2)?"], EYES, lambda name: ["1/2/2024 9:15", name, 2]),
        "they ask different things",
        AS_EYES,
    ),
    "objects in a wide table": (
        text_of(
            [
                ["image", *GRADERS],
                *([i, *({"label": k, "t": 1} for k in own)] for i, own in zip(IMAGES, MATRIX, strict=True)),
            ],
            ";",
        ),
        "no column named grader_id",
        [(i, f"{j}.label", k) for i, j, k in ROWS],
    ),
    "JSON by grader": (lines(records(lambda own: {"votes": {"stage": own}})), "no column named grader_id", ROWS),
    "JSON by question and grader": (
        json.dumps(records(lambda own: {"votes": {"od": own, "os": {j: 2 - int(k) for j, k in own.items()}}})),
        "no column named grader_id",
        TWO,
    ),
    "JSON by grader, question and item": (
        json.dumps(
            {j: {q: {i: k for i, by, k, of in TWO if (by, of) == (j, q)} for q in ("od", "os")} for j in GRADERS}
        ),
        "no column named image_id",
        TWO,
    ),
    "a list in a wrapper": (
        json.dumps({"version": 2, "data": [{"pic": i, "by": j, "said": k, "tags": ["x"]} for i, j, k in ROWS]}),
        "no column named image_id",
        ROWS,
    ),
    "a record a grader": (
        "\n".join(
            json.dumps({"user": j, "said": dict(zip(IMAGES, own, strict=True))})
            for j, own in zip(GRADERS, BY_GRADER, strict=True)
        ),
        "no column named image_id",
        ROWS,
    ),
    "a list of objects": (
        lines(records(lambda own: {"votes": [{"by": j, "said": k, "at": 1} for j, k in own.items()]})),
        "no column named grader_id",
        ROWS,
    ),
    "lists side by side": (lines(records(lambda own: {"by": [*own], "said": [*own.values()]})), "no column", ROWS),
    "lists under usual names": (lines(records(lambda own: {"rater": [*own], "label": [*own.values()]})), "lists", ROWS),
    "pairs": (lines(records(lambda own: {"votes": [*own.items()]})), "no column", ROWS),
    "rows as lists": (json.dumps(ROWS), "no header", ROWS),
    "a list a grader": (
        json.dumps(
            {
                j: [{"pic": i, "said": k} for i, k in zip(IMAGES, own, strict=True)]
                for j, own in zip(GRADERS, BY_GRADER, strict=True)
            }
        ),
        "no column",
        ROWS,
    ),
    "a pair of columns a slot": (
        text_of(
            [
                ["id", "worker1", "answer1", "worker2", "answer2", "worker3", "answer3"],
                *([i, *chain(*own.items())] for i, own in records(dict).items()),
            ]
        ),
        "another scale",
        ROWS,
    ),
    "a mark for no grade": (wide() + "eye_12.jpg,99,99,99\n", "'99' may be a class", ROWS),
    "a code in a long table": (long() + "eye_00.jpg,dev,-999\n", "'-999' may be a class", ROWS),
    "a batch as the task": (long("task", lambda n: n // 18, header=("pic", "rater", "label")), "pic tells", ROWS),
    "joined lists": (
        lines(records(lambda own: {"rater": ";".join(own), "label": ";".join(own.values())})),
        "lists",
        ROWS,
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_refusal_names_the_cause_and_hands_over_the_cure(refused, case):
    text, cause, rows = DOUBTFUL[case]
    assert rows in refused(text, cause)


def test_a_refusal_shows_each_reading_with_config_lines_that_select_it(read, tmp_path):
    with pytest.raises(InputError) as refusal:
        read(DOUBTFUL["a question under another name"][0])
    flags, config, counts, first, *_ = str(refusal.value).splitlines()[2:]
    assert (flags.strip(), counts.strip()) == (
        "--column question=which",
        "od: 36 grades of 12 items by 3 graders; class: 0, 1, 2",
    )
    assert first.strip() == "item 'eye_00.jpg', grader 'ana', grade '0'"
    assert rows_of(read_questions(tmp_path / "g.csv", **yaml.safe_load(config.partition(": ")[2])["data"])) == TWO


def test_a_count_of_some_patterns_is_no_grader_although_its_numbers_are_grades_too(refused):
    counts = {"000": 9, "111": 7, "222": 1, "001": 2, "110": 1, "221": 2, "121": 1, "010": 1}
    found = refused(text_of([[*GRADERS, "Anzahl"], *([*own, n] for own, n in counts.items())]), "Anzahl may count")
    items = enumerate(Counter(counts).elements(), 1)
    assert sorted((str(n), j, k) for n, own in items for j, k in zip(GRADERS, own, strict=True)) in found


def test_polish_is_not_read_as_western(tmp_path):
    (tmp_path / "g.csv").write_text(wide(["Łukasz", "Ola", "Jan"]), encoding="cp1250")
    assert ["Jan", "Ola", "Łukasz"] in [own[""].grader_ids for own in readings(tmp_path / "g.csv")[1]]


@pytest.mark.parametrize("are_questions", [True, False])
def test_a_file_a_question_is_not_pooled_as_a_file_a_round_is(tmp_path, are_questions):
    second = [(i, j, str((int(k) + are_questions) % 3)) for i, j, k in ROWS[:-1]] + [(*ROWS[-1][:2], "1")]
    for name, rows in {"od": ROWS, "os": second}.items():
        (tmp_path / f"{name}.csv").write_text(text_of([("image", "rater", "label"), *rows]))
    refusal, found = readings(tmp_path)
    apart = sorted([*((*row, "od") for row in ROWS), *((*row, "os") for row in second)])
    assert list(map(rows_of, found)) == [apart] * are_questions + [sorted(ROWS + second)]
    assert ("agree with themselves less" in refusal) == are_questions


def test_different_measures_are_no_graders(refused):
    rows = [[n, n % 2, n // 2 % 2, n % 3] for n in range(12)]
    refused(text_of([["image", "width", "height", "DR_grade"], *rows]), "different measures")


def test_rounds_of_a_wide_table_are_regrades(read):
    rows = [[image, round_, *own] for round_ in ("spring", "autumn") for image, own in zip(IMAGES, MATRIX, strict=True)]
    assert grade_rows(read(text_of([["image", "round", *GRADERS], *rows]))) == sorted(ROWS * 2)


def test_a_form_with_two_questions_a_picture(read):
    headings = [f"{question} [{image}]" for question in ("Retina", "Lens") for image in IMAGES]
    text = text_of(
        [["Email", *headings], *([name, *own, *"0" * 12] for name, own in zip(GRADERS, BY_GRADER, strict=True))]
    )
    with pytest.raises(InputError, match=r"several questions \(Lens, Retina"):
        read(text)
    assert grade_rows(read(text, question="Retina")) == ROWS
    assert grade_rows(read(text, columns={"grade": "retina"})) == ROWS
    assert grade_rows(read(text.replace("Lens", "How sure?"))) == ROWS


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("kind", ["a scale", "a rare class"])
def test_graders_who_seldom_agree_beyond_chance_raise_no_doubt(read, is_wide, kind):
    chance = random.Random(0)
    answer = {"a scale": lambda n: n + chance.randrange(20), "a rare class": lambda n: int(chance.random() < 0.04)}[
        kind
    ]
    rows = [[f"im{n}", *(answer(n % 40) for _ in GRADERS)] for n in range(400)]
    long = [(row[0], grader, grade) for row in rows for grader, grade in zip(GRADERS, row[1:], strict=True)]
    grades = read(
        text_of([["image", *GRADERS], *rows] if is_wide else [("image", "rater", "grade"), *long]), classes=range(60)
    )
    assert (len(grades), grades.warnings) == (1200, [])


def test_a_typo_in_a_small_file_draws_a_warning(read):
    [warning] = read("image,rater,grade\na,x,cat\na,y,cat\nb,x,dog\nb,y,dog\nc,x,dgo\n").warnings
    assert "single grade" in warning and "row 6: 'dgo'" in warning


def test_no_row_of_data_is_taken_for_a_header(read):
    rows = [[image, *own] for image, own in zip(IMAGES, MATRIX, strict=True)]
    rows[:2] = [["a.jpg", "", "2", ""], ["b.jpg", "0", "1", "2"]]
    assert len(read(text_of(rows))) == 34
    numbers = [(n // 3, n % 3, ROWS[n][2]) for n in range(36)]
    grades = read(text_of(numbers), columns={"image_id": "#1", "grader_id": "#2", "grade": "#3"})
    assert grade_rows(grades) == sorted((str(i), str(j), k) for i, j, k in numbers)
    with pytest.raises(InputError, match="--column 'image_id=#1' --column 'grader_id=#2'"):
        read(text_of(numbers), columns={"image_id": "0", "grader_id": "1", "grade": "2"})
    telling = [("pic", "who", "says"), *ROWS[:5], ("case", "expert", "label"), *ROWS[5:]]
    assert len(read(text_of(telling), columns={"image_id": "pic", "grader_id": "who", "grade": "says"})) == 37
    with pytest.raises(InputError, match="row 6: this is the header, but rows above it look like data"):
        read(text_of([*ROWS[:5], ("image", "rater", "grade"), *ROWS[5:]]))


def test_a_note_of_several_lines_is_no_stray_quote(read):
    notes = ['"dark, I think,\nbut see a, b, c, d"', '"two\nlines"', '5" wide']
    rows = [(*row, notes[n % 3]) for n, row in enumerate(ROWS)]
    assert grade_rows(read(text_of([("image", "rater", "grade", "notes"), *rows]))) == ROWS


def test_prose_beside_an_id_is_no_stray_quote(tmp_path):
    texts = ["Born in\n1990, he left.", "Dear all,\nYes, we\nNo, they\nWell, then\n3, 2, 1\nBye"]
    (tmp_path / "t.csv").write_text(text_of([("id", "text"), *((n, f'"{text}"') for n, text in enumerate(texts))]))
    assert read_file(str(tmp_path / "t.csv"), Reading())[0].texts("text") == texts


def test_findings_are_no_regrades(read):
    boxes = [(i, j, k, x) for i in "ab" for j in GRADERS for k, x in (("mass", 1), ("fluid", 5))]
    boxes += [("c", "ana", "mass", 1), ("c", "ana", "mass", 9), ("c", "ben", "mass", 2)]
    grades = read(text_of([("image", "reader", "class", "x_min"), *boxes]))
    assert grade_rows(grades) == [("c", "ana", "mass"), ("c", "ben", "mass")]
    assert grades.left_out == {"several_findings": 12, "same_finding": 1}
    with pytest.raises(InputError, match="these grades never agree"):
        read(text_of([("image", "reader", "class"), *(row[:3] for row in boxes[:12])]))


DECOYS = ["confidence", "{}_conf", "{}_complete", "quality", "{} seconds", "majority vote", "tray", "patient_id"]


def random_table(chance):
    """A study with decoy columns, questions, counts, summary rows and stray quotes; and its grades."""
    scale = chance.choice(["01", "012", "12345", ["cat", "dog", "bird"]])
    graders = chance.choice([["ana", "ben", "cho", "dev"], ["r1", "r2", "r3", "r4"], list("ABCD")])[
        : chance.randint(2, 4)
    ]
    name, questions = chance.choice(["im{}.png", "{}"]), chance.choice([[""], [""], ["polite", "true"]])
    truths = {(name.format(n), q): chance.choice(scale) for n in range(chance.choice([40, 150])) for q in questions}
    said = {key: [k if chance.random() < 0.8 else chance.choice(scale) for _ in graders] for key, k in truths.items()}
    if chance.random() < 0.1 and len(scale) == 2:
        counts, heading = Counter(map(tuple, said.values())), chance.choice(["Freq", "n", "Anzahl"])
        patterns = list(product(scale, repeat=len(graders)))
        items = enumerate((own for own in patterns for _ in range(counts[own])), 1)
        rows = [(str(n), j, k) for n, own in items for j, k in zip(graders, own, strict=True)]
        return text_of([[*graders, heading], *([*own, counts[own]] for own in patterns)]), sorted(rows)
    grades = [(i, j, k, q) for (i, q), own in said.items() for j, k in zip(graders, own, strict=True)]
    is_wide, asked = chance.random() < 0.6, chance.choice(["question", "criterion", "field"])
    header = ["image", *(graders if is_wide else ["rater", "grade"]), asked]
    rows = [(i, *own, q) for (i, q), own in said.items()] if is_wide else grades
    columns = dict(zip(header[: None if questions[0] else -1], zip(*rows, strict=True), strict=False))
    for decoy in chance.sample(DECOYS, chance.randrange(3)):
        values = chance.choice([scale, "12345", "2"])
        columns |= {decoy.format(j): chance.choices(values, k=len(rows)) for j in graders}
    columns["notes"] = chance.choices(["", "", "dark"], k=len(rows))
    if has_quotes := chance.random() < 0.15:
        first, second = sorted(chance.sample(range(len(rows)), 2))
        columns["notes"][first], columns["notes"][second] = chance.choice(['"dark', '"']), chance.choice(['5"', '"'])
    order = ["image", *chance.sample(list(columns)[1:], len(columns) - 1)]
    rows = [order, *zip(*map(columns.get, order), strict=True)]
    for label in chance.sample(["Total", "Mean", "N graded", "% agreement", "Summe"], chance.randrange(3)):
        rows.append([label, *(chance.randint(20, 99) if is_wide or key == "grade" else "" for key in order[1:])])
    return text_of(rows, chance.choice(",;\t")), None if has_quotes else sorted(
        own[: 3 + bool(own[3])] for own in grades
    )


@pytest.mark.parametrize("seed", range(2))
def test_any_study_gives_the_right_result_or_a_refusal_with_the_right_suggestion(tmp_path, seed):
    chance, plain = random.Random(seed), 0
    for _ in range(30):
        text, rows = random_table(chance)
        (tmp_path / "g.csv").write_text(text)
        refusal, found = readings(tmp_path / "g.csv")
        assert rows in map(rows_of, found) if rows else "quote" in refusal, (refusal, text)
        plain += not refusal
    assert plain >= 8


def with_a_derived_column(graders, heading, derive, classes=3):
    chance = random.Random(0)
    rows = [[n % classes if chance.random() < 0.7 else chance.randrange(classes) for _ in graders] for n in range(90)]
    return text_of([["image", *graders, heading], *([f"im{n}", *row, derive(row)] for n, row in enumerate(rows))])


@pytest.mark.parametrize(
    ("graders", "derive", "reason"),
    [
        (GRADERS, lambda row: max(row, key=row.count), "as a consensus does"),
        (GRADERS, max, "highest or lowest"),
        (["rater1", "rater2", "rater3"], lambda row: row[0], "not headed as a grader"),
        (GRADERS, lambda row: "xyz"[row[0]], "may be a grader too"),
    ],
)
def test_a_derived_column_of_an_unknown_name_is_a_doubt(refused, graders, derive, reason):
    found = refused(with_a_derived_column(graders, "Ergebnis", derive), reason)
    assert [sorted({row[1] for row in rows}) for rows in found[:2]] == [graders, ["Ergebnis", *graders]]


def test_a_count_of_positive_votes_is_no_grader(read):
    assert read(with_a_derived_column(GRADERS, "positives", sum, classes=2)).grader_ids == GRADERS


def test_one_column_does_not_play_two_roles(read):
    text = text_of([("stimulus", "subject", "response"), *ROWS])
    with pytest.raises(InputError, match=r"(?s)no column named image_id.*--column image_id=stimulus"):
        read(text, columns={"grader_id": "subject"})


S, R = {"": (54, 18, 3, 3)}, {"": (36, 12, 3, 3)}
CASES = {
    "one-class-graders/matrix.csv": {"": (389, 200, 8, 2)},
    "question-under-another-name": {"fluency": S[""], "safety": S[""]},
    "row-per-question": {"accurate": (54, 18, 3, 2), "polite": (54, 18, 3, 2)},
    "tags-with-semicolons": {"": (54, 18, 3, 2)},
    "pattern-counts": {"": (210, 70, 3, 2)},
    "survey-repeated-heading": {"": (48, 6, 8, 3)},
    "letter-for-no-grade": {"": (90, 45, 4, 3)},
    "imrmc/study.imrmc": {"": (36, 12, 3, 2)},
    "wide-with-findings": {"": (25, 12, 3, 2)},
    "headerless-wide": {"": (39, 13, 3, 3)},
    "headerless-triples/short.csv": {"": (8, 3, 3, 3)},
    "doccano-label-lists/export": {"": (35, 12, 3, 3)},
    "zooniverse-survey/survey_and_question.csv": {"T0": R[""], "T1": (36, 12, 3, 2)},
    **dict.fromkeys(["several-ticks-in-a-cell", "model-label-beside-verdict", "json-grader-first"], S),
    **dict.fromkeys(["json-keyed-records/joined.json", "json-keyed-records/positional.json"], S),
    **dict.fromkeys(["answers-keyed-by-grader", "potato-user-state/output"], S),
    **dict.fromkeys(["prodigy-choice", "graders-in-rows", "redcap-wide", "wide-with-confidence", "argilla"], R),
    **dict.fromkeys(["headerless-triples/numbers.csv", "headerless-triples/names.tsv", "wide-total-row"], R),
    **dict.fromkeys(["crowdflower-report", "google-forms", "qualtrics", "peerannot-answers", "labelbox"], R),
    **dict.fromkeys(["zooniverse-survey/survey.csv", "label-studio-taxonomy", "cvat-tags", "jspsych-log"], R),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_files(real_data, case):
    _, found = readings(real_data / "cases" / case)
    sizes = [
        {name: tuple(map(len, (own, own.image_ids, own.grader_ids, own.classes))) for name, own in one.items()}
        for one in found
    ]
    assert CASES[case] in sizes
