"""Tables as people save them."""

import gzip
import io
import json
import random
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import grade_rows, read_rows

from whosaid import InputError, read_grades
from whosaid.core import limits
from whosaid.core.classes import infer_classes
from whosaid.core.spreadsheet import write_columns, write_csv
from whosaid.core.text import decode_text

HEADER = ("image_id", "grader_id", "grade")
ROWS = [("007", "NA", "0"), ("007", "Zoë", "1"), ("1e3", "NA", "1"), ("1e3", "Zoë", "1"), ("true", "Zoë", "0")]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
WIDE = "slide,NA,Zoë\n007,0,1\n1e3,1,1\ntrue,,0\n"
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "g.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_grades(tmp_path / "g.csv", **options)

    return read


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = "000"
    book.save(content)
    return content.getvalue()


SAVED = {
    "as is": lambda text: text,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "padded": lambda text: text.replace(",", " , "),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n  \n"),
    "padded quotes": lambda text: text.replace(",Zoë", ', "Zoë" '),
    "header again": lambda text: text.replace("1e3", text.splitlines()[0] + "\n1e3", 1),
    "no last newline": str.rstrip,
    "title": lambda text: "Grades, spring round\n\n" + text,
    "padded title": lambda text: "Grades,,\n,,\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "formula guard": lambda text: text.replace("007", '="007"'),
    "decimals": lambda text: text.replace(",1\n", ",1.0\n"),
    "exponents": lambda text: text.replace(",1\n", ",1.000e+00\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xlsx": lambda text: workbook(a=[["Title"], [], *(row.split(",") for row in text.splitlines())], b=[["A note"]]),
}


@pytest.mark.parametrize("table", [CLEAN, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(read, table, way):
    assert grade_rows(read(SAVED[way](table))) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("image_id,grader_id,grade", "Image ID,Grader-ID,GRADE"),
        CLEAN.replace("image_id,grader_id,grade", "task,worker,label"),
        CLEAN.replace("image_id,grader_id,grade", "fileName,raterID,Rating"),
        CLEAN.replace(",", " "),
        pd.DataFrame(RECORDS).to_csv(),
        json.dumps(RECORDS, indent=1),
        json.dumps({"grades": RECORDS}),
        "\n\n".join(json.dumps(record | {"grade": int(record["grade"])}) for record in RECORDS),
        workbook(a=[HEADER, *((7 if i == "007" else i, j, float(k)) for i, j, k in ROWS)]),
        WIDE.replace("slide", "").replace(",,", ",NA,"),
    ],
    ids=range(10),
)
def test_other_names_and_formats(read, content):
    assert grade_rows(read(content)) == ROWS


def test_columns_aliases_and_marks_from_the_options(read):
    text = "pic,who,verdict,label\na,x,Y,?\na,y, yes ,?\nb,x,no,?\nb,y,99,?\nc,x,N/A,?\n"
    columns = {"image_id": "Pic", "grader_id": "who", "grade": "verdict"}
    grades = read(text, columns=columns, class_aliases={"yes": ["y"]}, missing=[99])
    assert grade_rows(grades) == [("a", "x", "yes"), ("a", "y", "yes"), ("b", "x", "no")]
    assert (grades.left_out, grades.ungraded_images) == ({"empty": 2}, ["c"])
    assert "'N/A' is read as an empty grade" in grades.warnings[0]
    with pytest.raises(InputError, match=r"no column 'verdikt'.*Did you mean 'verdict'"):
        read(text, columns=columns | {"grade": "verdikt"})


def test_a_wide_tables_other_columns_are_no_graders(read):
    grades = read("image,patient,A,B,gold,remark\na,1,1,2,1,dark\nb,2,2,2,2,\nc,2,1,,1,blurred\nd,1,,,1,\n")
    assert (grades.grader_ids, len(grades), grades.ungraded_images) == (["A", "B"], 5, ["d"])
    assert grades.table.texts("patient") == ["1", "1", "2", "2", "2"]
    assert grades.files[0]["columns"]["no graders"] == "patient, gold, remark"
    assert not any("patient" in warning for warning in grades.warnings)


@pytest.mark.parametrize(
    ("text", "options", "classes"),
    [
        ("0 -1 1\n-1 1 1\n", {}, ("0", "1")),
        ("0 -1 1\n-1 1 1\n", {"classes": [-1, 0, 1]}, ("-1", "0", "1")),
        ("1 -1 1\n-1 1 1\n", {}, ("-1", "1")),
        ("image,A,B\na,-1,0\nb,1,\nc,0,1\n", {}, ("-1", "0", "1")),
        ("image,A,B\na,+,-\nb,-,-\nc,+,+\n", {}, ("+", "-")),
    ],
)
def test_marks_that_may_be_classes(read, text, options, classes):
    assert read(text, **options).classes == classes


def test_a_sheet_a_grader(read):
    content = workbook(Ann=[["image", "grade"], ["a", 1]], Bo=[["grade", "image"], [2, "a"]])
    assert grade_rows(read(content, grader_from_file_name=True)) == [("a", "Ann", "1"), ("a", "Bo", "2")]


@pytest.mark.parametrize("gap", ["\n", "  \n"])
def test_row_numbers_are_a_spreadsheets(read, tmp_path, gap):
    table = read(f'Title\nimage_id,grader_id,grade\n{gap}a,"b\nc",d\ne,f,g\n').table
    assert [table.place(0), table.place(1)] == [f"{tmp_path}/g.csv, row 4", f"{tmp_path}/g.csv, row 5"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image_id,who,grade\na,b,c\n", "g.csv: no column named grader_id; the header has 'image_id', 'who'"),
        ("pic,who,verdict\na,x,cat\na,y,dog\nb,x,cat\n", "no column named image_id"),
        ("image,rater,label,class\na,b,c,d\n", "could be in 'label' or 'class'"),
        ("", "the file is empty"),
        ("image_id,grader_id,grade\n", "no rows"),
        ("image_id,grader_id,grade\na,b,\n", "no row has a usable grade"),
        ("image_id,grader_id,grade,Grade\na,b,c,d\n", "could be in 'grade#3' or 'grade#4'"),
        (CLEAN + "a,b,c,d\n", "row 7: 4 cells under a header of 3"),
        (CLEAN + 'a,b,"c\nd,e,f\n', "row 7: .* close every quote"),
        (b"PK\x03\x04...", "not a readable xlsx"),
        (b"PAR1 and no more", "not a readable Parquet file"),
        (b"\x1f\x8b\x08", "damaged gzip"),
        ('{"a": 1}\n{"a": \n', "line 3: not valid JSON"),
        ('[{"image_id": "\\ud800"}]', "half a Unicode character"),
        ("[" * 200 + "]" * 200, "limit of 100 levels"),
        (CLEAN + "a,b," + "c" * 5000, r"(?s)limit of 4,096 characters for grade.*row 7"),
        (CLEAN + "".join(f"a,b,c{n}\n" for n in range(5000)), "limit of 5,000 classes"),
    ],
    ids=range(17),
)
def test_bad_files(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_oversized_files_are_refused_under_a_memory_cap(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    (tmp_path / "cell.csv").write_text(CLEAN + "a,b," + "c" * (limits.CELL_LENGTH + 1))
    (tmp_path / "cells.csv").write_text("image,grader,grade" + ",x" * 50_000 + "\n" * 10_000)
    (tmp_path / "deep.json").write_text("[" * 5_000_000)
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), ["x" * 1_000_000])
    pq.write_table(pa.table(dict.fromkeys(HEADER, repeated)), tmp_path / "repeated.parquet", store_schema=False)
    capped = ["prlimit", f"--data={3 << 29}", sys.executable, "-m", "whosaid", "check", str(tmp_path)]
    finished = subprocess.run(capped, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr.count("the limit of")) == (2, 5), finished.stderr


def test_parquet_types_become_text_and_a_folder_is_joined(tmp_path):
    folder = tmp_path / "round [1]"
    folder.mkdir()
    columns = {
        "image_id": [1e10, 2.0],
        "grader_id": pa.array(["a", "b"]).dictionary_encode(),
        "grade": [2.0, float("nan")],
    }
    pq.write_table(pa.table(columns), folder / "g1.parquet")
    (folder / "g2.csv").write_text(WIDE)
    (folder / "~$g3.xlsx").write_text("Excel's lock")
    for source in (folder, f"{folder}/g*", [folder / "g1.parquet", folder / "g2.csv", folder]):
        assert grade_rows(read_grades(source)) == sorted([("10000000000", "a", "2"), *ROWS])


@pytest.mark.parametrize(
    ("header", "first", "second", "kept"),
    [
        ("", ["a,x,1", "a,x,1"], [], "11"),
        ("", ["a,x,1", "a,x,2"], ["a,x,1", "a,x,2", "b,x,3"], "123"),
        ("", ["a,x,1", "b,x,2"], ["a,x,1", "b,x,3"], "1123"),
        (",timestamp", ["a,x,1,2024-01-01 10:00:00"] * 2, ["a,x,1,2024-01-01 10:00:09"], "11"),
        (",timestamp", ["a,x,1,2024-01-01"] * 2, [], "11"),
        (",annotation_id,updated_at", ["a,x,2,7,2024-02", "a,x,3,8,2024-01"], ["a,x,1,7,2024-01"], "23"),
    ],
    ids=["regrade", "growing export", "second round", "same moment", "same day", "edited"],
)
def test_exported_twice_counts_once_and_a_regrade_is_kept(tmp_path, header, first, second, kept):
    for name, rows in (("1.csv", first), ("2.csv", second)):
        if rows:
            (tmp_path / name).write_text("\n".join([",".join(HEADER) + header, *rows]))
    grades = read_grades(tmp_path)
    assert "".join(row[2] for row in grade_rows(grades)) == kept
    assert len(grades) + sum(grades.left_out.values()) == len(first + second)


@pytest.mark.parametrize("sample", [CLEAN, WIDE, "\n".join(map(json.dumps, RECORDS))], ids=["long", "wide", "JSON"])
def test_damage_to_one_row_gives_a_message_or_spares_the_other_rows(read, sample):
    chance, lines, results = random.Random(0), sample.splitlines(), 0
    for _ in range(60):
        number = chance.randrange(1, len(lines))
        line = lines[number]
        cut = chance.randrange(len(line))
        damaged = (
            line[:cut] + chance.choice(['"', ",", "\n", "\0", "[", "{", "\r", ""]) + line[cut + chance.randrange(4) :]
        )
        try:
            found = grade_rows(read("\n".join([*lines[:number], damaged, *lines[number + 1 :]])))
        except InputError as error:
            assert "g.csv" in str(error)
        else:
            results += 1
            assert {row for row in ROWS if row[0] not in line} <= set(found), damaged
    assert results


def test_inferred_classes():
    assert infer_classes({"10": 1, "2.0": 5, "2": 1, "-1": 1, "Cat": 3, "cat": 1}) == ("-1", "2", "10", "Cat")


def test_output_starts_no_formula_and_reads_back(tmp_path):
    names = ["=1+1", "@x", "-1", "-a", 'b,"c"']
    write_csv(tmp_path / "out.csv", HEADER, [[name, "g", -2.5] for name in names])
    assert [row["image_id"] for row in read_rows(tmp_path / "out.csv")] == ["'=1+1", "'@x", "-1", "'-a", 'b,"c"']
    grades = read_grades(tmp_path / "out.csv", answer_type="rating")
    assert grade_rows(grades) == sorted((name, "g", "-2.5") for name in names)


@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "shift_jis", "utf-16", "utf-8-sig"])
def test_the_users_encoding(read, encoding):
    grades = read(CLEAN.replace("Zoë", "Иван").encode(encoding), encoding=encoding)
    assert (grades.grader_ids, grades.warnings) == (["NA", "Иван"], [])


def test_windows_1252_draws_a_warning_and_other_code_pages_must_be_named(read):
    cyrillic = CLEAN.replace("Zoë", "Иван").encode("cp1251")
    [warning] = read(CLEAN.encode("cp1252")).warnings
    assert all(part in warning for part in ("g.csv", "Windows-1252", "data.encoding", "--encoding"))
    for content, encoding, message in (
        (cyrillic, "utf-8", "not text in utf-8"),
        (cyrillic, "cyrilic", "not an encoding"),
        (CLEAN, "cp1251", "it is UTF-8"),
        (cyrillic, None, "(?s)not text in UTF-8, UTF-16 or Windows-1252.*--encoding cp1251.*grader 'Иван'"),
    ):
        with pytest.raises(InputError, match=message):
            read(content, encoding=encoding)


def test_unicode_is_never_taken_for_another_encoding():
    chance = random.Random(0)
    western = ["Zoë", "CRÉÉ", "€5", "“x”", "µm", "§", "™", "###", '{"a": [1]}', "1", "\xa0"]
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"] * 60:
        words = chance.sample(western if encoding == "cp1252" else [*western, "Иван", "猫", "✓", "≥2", "→"], 2)
        start = "" if encoding[-2:] in ("le", "be") else chance.choice(["", *words])
        text = (
            start
            + CLEAN
            + "".join(f"a,{chance.choice(words)},{chance.choice(words)}\n" for _ in range(chance.randrange(40)))
        )
        decoded = decode_text("g.csv", text.encode(encoding))
        assert (decoded.text, bool(decoded.warnings)) == (text, encoding == "cp1252")


def test_output_is_quoted_only_where_a_cell_needs_it(tmp_path):
    write_columns(
        tmp_path / "out.csv", {"id": ["a b", None], "share": np.array([1 / 3, np.nan]), "tied": np.ones(2, bool)}
    )
    assert (tmp_path / "out.csv").read_text() == "id,share,tied\na b,0.33333333,true\n,,true\n"
    write_columns(tmp_path / "out.csv", {"id": ["a;=1", "\udcff"], "p_a,b": np.array([1, 2])})
    assert (tmp_path / "out.csv").read_text() == '"id","p_a,b"\n"a;=1",1\n"\\udcff",2\n'
