"""Tables that invite a wrong reading give the right one, or a refusal that names the cause."""

import json
import random

import pytest
from project import grade_rows

from whosaid import InputError, read_grades
from whosaid.config.reading import Reading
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


RIGHT = {
    "confidence": wide(**{f"{name} confidence": lambda i: 1 + i % 2 for name in GRADERS}),
    "REDCap": wide(form_complete=lambda i: 2, other_complete=lambda i: 2),
    "a finding a grader": wide(**{f"{name}_rim": lambda i: i % 2 for name in GRADERS}),
    "a measure": wide(Visit=lambda i: 1 + i % 2),
    "the highest and lowest grade": wide(max=lambda i: max(MATRIX[i]), min=lambda i: min(MATRIX[i])),
    "worked out from the grades": wide(MV=lambda i: i % 3, worst_grade=lambda i: max(MATRIX[i])),
    "a count of each class": wide() + text_of([f"Grade {k}", *(own.count(k) for own in BY_GRADER)] for k in "012"),
    "a result": wide(Verdict=lambda i: i % 3, Overall=lambda i: i % 3, adjudication=lambda i: i % 3),
    "the commonest grade in another language": wide()
    + text_of([["Modus", *(max("012", key=own.count) for own in BY_GRADER)]]),
    "long, with a mean on the scale": text_of(
        [("image", "rater", "grade"), *ROWS, ("Mean", "ana", 1.08), ("Mean", "ben", 1), ("Mean", "cho", 0.83)]
    ),
    "total": wide() + "Total,13,13,10\n",
    "a row of units": wide().replace("\n", "\n(file),(0-2),(0-2),(0-2)\n", 1),
    "mean on the scale": wide() + "Mean,1,1,1\n",
    "total in another language": wide() + "Yhteensä,13,13,10\n",
    "total without a name": wide() + ",13,13,10\n",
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


def test_two_eyes_are_two_questions_although_they_agree(read):
    rows = [[image, *row[:2], *row[:2]] for image, row in zip(IMAGES, MATRIX, strict=True)]
    with pytest.raises(InputError, match="several questions"):
        read(text_of([["patient_id", "ana_OD", "ben_OD", "ana_OS", "ben_OS"], *rows]))


def test_last_rows_with_other_ids_are_no_tally_although_they_add_up(read):
    assert len(read(wide() + text_of([f"extra {number}", 2, 2, 2] for number in range(6))).image_ids) == 18


def test_a_forms_other_question_is_no_image(read):
    eyes = [f"Eye {number}" for number in range(12)]
    form = transposed(["Timestamp", "Name", "Years of practice"], eyes, lambda name: ["1/2/2024 9:15", name, 2])
    assert sorted(read(form).image_ids) == sorted(eyes)


def test_numbered_graders_in_the_first_column(read):
    rows = [[f"rater {number}", *own] for number, own in enumerate(BY_GRADER)]
    assert read(text_of([["id", *range(101, 113)], *rows])).grader_ids == ["rater 0", "rater 1", "rater 2"]


def test_counts_under_classes_that_are_named_like_graders(read):
    rows = [[image, *map(row.count, "012")] for image, row in zip(IMAGES, MATRIX, strict=True)]
    with pytest.raises(InputError, match="vote counts"):
        read(text_of([["image", "R0", "R1", "R2"], *rows]))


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


VOTES = [[own.count(str(k)) * (1 + i % 3) for k in range(3)] for i, own in enumerate(MATRIX * 4)]
DOUBTFUL = {
    "counts": (
        text_of([["image", "a", "b", "c"], *([i, *map(MATRIX[i].count, "012")] for i in range(12))]),
        "vote counts",
    ),
    "counts with unequal totals": (
        text_of([["image", "a", "b", "c"], *([i, *n] for i, n in enumerate(VOTES))]),
        "vote counts",
    ),
    "counts with blanks for zeros": (
        text_of([["image", "a", "b", "c"], *([i, *(k or "" for k in n)] for i, n in enumerate(VOTES))]),
        "vote counts",
    ),
    "a worker column of another name": (
        text_of([("image", "who", "p", "q"), *((*row, row[2]) for row in ROWS)]),
        "who names a grader",
    ),
    "measures": (wide(["width", "height", "DR_grade"]), "different measures"),
    "two questions": (wide(["ana_x1", "ana_y1", "ben_x1"], ben_y1=lambda i: i % 2), "several questions a grader"),
    "two scales": (wide(wet=lambda i: "ny"[i % 2], dim=lambda i: "ny"[i % 5 > 0]), "wet, dim have another scale"),
    "an outsider": (wide(["rater1", "rater2", "rater3"], tray=lambda i: i // 3 % 3), "tray is unlike the others"),
    "questions": (wide(["Q1", "Q2", "Q3"]), "headed as questions"),
    "a worker column": (
        text_of([("image", "worker", "p", "q"), *((*row, row[2]) for row in ROWS)]),
        "worker names a grader",
    ),
    "transposed": (transposed([""], [f"e{n}" for n in range(12)], lambda name: [name]), "--layout transposed"),
    "triples": (text_of((n // 3, n % 3, ROWS[n][2]) for n in range(8)), "image, grader and grade"),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_names_the_reading_and_the_option_that_confirms_it(read, case):
    text, cause = DOUBTFUL[case]
    with pytest.raises(InputError, match=f"would be read as the graders of a wide table, but .*{cause}.*--layout wide"):
        read(text)
    assert read(text, layout="wide").files[0]["layout"] == "wide"


def test_rounds_of_a_wide_table_are_regrades(read):
    rows = [[image, round_, *own] for round_ in ("spring", "autumn") for image, own in zip(IMAGES, MATRIX, strict=True)]
    assert grade_rows(read(text_of([["image", "round", *GRADERS], *rows]))) == sorted(ROWS * 2)


def test_the_transposed_layout_can_be_named(read):
    grades = read(DOUBTFUL["transposed"][0], layout="transposed")
    assert grade_rows(grades) == sorted((f"e{IMAGES.index(i)}", j, k) for i, j, k in ROWS)


def test_a_form_with_two_questions_a_picture(read):
    headings = [f"{question} [{image}]" for question in ("Retina", "Lens") for image in IMAGES]
    text = text_of(
        [["Email", *headings], *([name, *own, *"0" * 12] for name, own in zip(GRADERS, BY_GRADER, strict=True))]
    )
    with pytest.raises(InputError, match=r"several questions .*: Retina, Lens"):
        read(text)
    assert grade_rows(read(text, columns={"grade": "retina"})) == ROWS
    assert grade_rows(read(text.replace("Lens", "How sure?"))) == ROWS


@pytest.mark.parametrize("layout", ["long", "wide"])
def test_agreement_near_chance_draws_a_warning(read, layout):
    chance = random.Random(0)
    rows = [[f"im{n}", *chance.choices("xyz", k=3)] for n in range(60)]
    long = [(row[0], grader, grade) for row in rows for grader, grade in zip(GRADERS, row[1:], strict=True)]
    [warning] = read(
        text_of([["image", *GRADERS], *rows] if layout == "wide" else [("image", "rater", "grade"), *long])
    ).warnings
    assert "near chance" in warning


def test_a_typo_in_a_small_file_draws_a_warning(read):
    [warning] = read("image,rater,grade\na,x,cat\na,y,cat\nb,x,dog\nb,y,dog\nc,x,dgo\n").warnings
    assert "single grade" in warning and "row 6: 'dgo'" in warning


def test_no_row_of_data_is_taken_for_a_header(read):
    rows = [[image, *own] for image, own in zip(IMAGES, MATRIX, strict=True)]
    rows[:2] = [["a.jpg", "", "2", ""], ["b.jpg", "0", "1", "2"]]
    assert len(read(text_of(rows))) == 34
    numbers = [(n // 3, n % 3, ROWS[n][2]) for n in range(36)]
    for places in ("012", "123", ["#1", "#2", "#3"]):
        grades = read(text_of(numbers), columns=dict(zip(("image_id", "grader_id", "grade"), places, strict=True)))
        assert grade_rows(grades) == sorted((str(i), str(j), k) for i, j, k in numbers)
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
    with pytest.raises(InputError, match=r"(?s)no row has a usable grade.*several findings"):
        read(text_of([("image", "reader", "class"), *(row[:3] for row in boxes[:12])]))


DECOYS = [
    "confidence",
    "{}_conf",
    "{} certainty",
    "{}_complete",
    "quality",
    "difficulty",
    "batch",
    "{} seconds",
    "majority vote",
]


@pytest.mark.parametrize("seed", range(3))
def test_decoys_summaries_and_stray_quotes_give_the_right_result_or_a_refusal(read, seed):
    chance, results = random.Random(seed), 0
    for _ in range(50):
        scale = chance.choice(["01", "012", "12345", ["cat", "dog", "bird"]])
        graders = chance.choice([["ana", "ben", "cho", "dev"], ["r1", "r2", "r3", "r4"], list("ABCD")])[
            : chance.randint(2, 4)
        ]
        truths = {
            chance.choice(["im{}.png", "{}"]).format(n): chance.choice(scale) for n in range(chance.choice([20, 200]))
        }
        said = {
            (i, j): k if chance.random() < 0.8 else chance.choice(scale) for i, k in truths.items() for j in graders
        }
        if is_wide := chance.random() < 0.6:
            columns = {"image": list(truths)} | {j: [said[i, j] for i in truths] for j in graders}
        else:
            columns = dict(
                zip(
                    ("image", "rater", "grade"),
                    zip(*((*pair, k) for pair, k in said.items()), strict=True),
                    strict=True,
                )
            )
        size = len(columns["image"])
        for decoy in chance.sample(DECOYS, chance.randrange(3)):
            values = chance.choice([scale, "12345", "2"])
            columns |= {decoy.format(j): chance.choices(values, k=size) for j in graders}
        columns["notes"] = chance.choices(["", "", "dark"], k=size)
        if has_quotes := chance.random() < 0.4:
            first = chance.randrange(size - 1)
            columns["notes"][first] = chance.choice(['"dark', '"'])
            second = chance.choice([first + 1, size - 1, chance.randrange(first + 1, size)])
            columns["notes"][second] = chance.choice(['5"', '"blurred', '"'])
        order = ["image", *chance.sample(list(columns)[1:], len(columns) - 1)]
        rows = [order, *zip(*map(columns.get, order), strict=True)]
        for name in chance.sample(["Total", "Mean", "N graded", "% agreement"], chance.randrange(3)):
            rows.append([name, *(chance.randint(20, 99) if is_wide or key == "grade" else "" for key in order[1:])])
        text = text_of(rows, chance.choice(",;\t"))
        try:
            found = grade_rows(read(text))
        except InputError as error:
            assert not has_quotes or "quote" in str(error), text
        else:
            results += 1
            assert found == sorted((i, j, k) for (i, j), k in said.items()), text
    assert results >= 20


def with_a_derived_column(graders, heading, derive, classes=3):
    chance = random.Random(0)
    rows = [[n % classes if chance.random() < 0.7 else chance.randrange(classes) for _ in graders] for n in range(90)]
    return text_of([["image", *graders, heading], *([f"im{n}", *row, derive(row)] for n, row in enumerate(rows))])


@pytest.mark.parametrize(
    ("graders", "derive", "reason"),
    [
        (GRADERS, lambda row: max(row, key=row.count), "sides with the majority"),
        (GRADERS, max, "highest or lowest"),
        (["rater1", "rater2", "rater3"], lambda row: row[0], "not headed as a grader"),
    ],
)
@pytest.mark.parametrize("layout", ["auto", "wide"])
def test_a_derived_column_of_an_unknown_name_draws_a_warning(read, graders, derive, reason, layout):
    text = with_a_derived_column(graders, "Ergebnis", derive)
    [warning] = read(text, layout=layout).warnings
    assert "Ergebnis is read as a grader" in warning and reason in warning
    assert read(text, columns={"graders": [*graders, "Ergebnis"]}).warnings == []


def test_a_count_of_positive_votes_is_no_grader(read):
    assert read(with_a_derived_column(GRADERS, "positives", sum, classes=2)).grader_ids == GRADERS


def test_a_forms_other_question_is_no_image_although_it_has_a_number(read):
    eyes = [f"Eye {number}" for number in range(12)]
    form = transposed(["Timestamp", "Name", "How hard was it (0-2)?"], eyes, lambda name: ["1/2/2024 9:15", name, 2])
    assert sorted(read(form).image_ids) == sorted(eyes)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("id", "frame", "rater", "label"), *((n, *row) for n, row in enumerate(ROWS))], "Is it frame?"),
        ([("image", "rater", "score", "class"), *((*row, n // 3 % 3) for n, row in enumerate(ROWS))], "Is it score?"),
        (
            [("image", "rater", "label"), *((i, j.replace("cho", "consensus"), k) for i, j, k in ROWS)],
            "'consensus' is read as a grader",
        ),
    ],
)
def test_a_long_table_with_a_misleading_name_draws_a_warning(read, rows, expected):
    [warning] = read(text_of(rows)).warnings
    assert expected in warning


def test_one_column_does_not_play_two_roles(read):
    text = text_of([("stimulus", "subject", "response"), *ROWS])
    with pytest.raises(InputError, match=r"subject would be both .*--column image_id=NAME"):
        read(text, columns={"grader_id": "subject"})
    assert grade_rows(read(text, columns={"grader_id": "subject", "image_id": "stimulus"})) == ROWS


def test_objects_in_a_wide_table_are_refused_with_a_cure_that_works(read):
    rows = [[image, *(str({"label": k, "t": 1}) for k in own)] for image, own in zip(IMAGES, MATRIX, strict=True)]
    text = text_of([["image", *GRADERS], *rows], ";")
    with pytest.raises(InputError, match=r"--column graders=COLUMN\.label"):
        read(text)
    assert len(read(text, columns={"graders": [f"{name}.label" for name in GRADERS]})) == 36
