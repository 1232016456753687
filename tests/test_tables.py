import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import read_rows

from whosaid.data.classes import infer_classes
from whosaid.data.tables import read_table
from whosaid.errors import InputError
from whosaid.spreadsheet import write_csv

COLUMNS = ("image_id", "grader_id", "grade")
CLEAN = "image_id,grader_id,grade\n007,Zoë,NA\n1e3,true,1\n"
ROWS = [("007", "Zoë", "NA"), ("1e3", "true", "1")]


def read(tmp_path, content):
    (tmp_path / "g.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(str(tmp_path / "g.csv"), COLUMNS, "data.grades")


def rows_of(table):
    return list(zip(*(table.cells[name].to_pylist() for name in COLUMNS), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace(",Zoë", ', "Zoë"'),
        CLEAN.replace("image_id,grader_id,grade", "Image ID,Grader-ID,GRADE"),
        CLEAN.replace("1e3", "image_id,grader_id,grade\n1e3"),
        CLEAN.rstrip(),
        "Grades, spring round\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert rows_of(read(tmp_path, content)) == ROWS


@pytest.mark.parametrize("gap", ["\n", "  \n"])
def test_row_numbers_are_a_spreadsheets(tmp_path, gap):
    table = read(tmp_path, f'Title\nimage_id,grader_id,grade\n{gap}a,"b\nc",d\ne,f,g\n')
    assert [table.place(0), table.place(1)] == [f"{tmp_path}/g.csv, row 4", f"{tmp_path}/g.csv, row 5"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image_id,who,grade\na,b,c\n", "g.csv: no column named grader_id; the header has 'image_id', 'who'"),
        ("", "no column named"),
        ("image_id,grader_id,grade\n", "no rows"),
        ("image_id,grader_id,grade,Grade\na,b,c,d\n", "'Grade' twice"),
        (CLEAN + "a,b,c,d\n", "row 4: 4 cells under a header of 3"),
        (CLEAN + 'a,b,"c\nd,e,f\n', "row 4: .* close every quote"),
        (b"PK\x03\x04...", "workbook"),
        (b"PAR1 and no more", "not a readable Parquet file"),
    ],
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_parquet_types_become_text_and_files_are_joined(tmp_path):
    folder = tmp_path / "round [1]"
    folder.mkdir()
    table = pa.table(
        {"image_id": [1, 2], "grader_id": pa.array(["a", "b"]).dictionary_encode(), "grade": [2.0, float("nan")]}
    )
    pq.write_table(table, folder / "g1.parquet")
    (folder / "g2.csv").write_text(CLEAN)
    assert rows_of(read_table(f"{folder}/g*", COLUMNS, "data.grades")) == [("1", "a", "2"), ("2", "b", ""), *ROWS]


def test_inferred_classes():
    assert infer_classes({"10": 1, "2.0": 5, "2": 1, "-1": 1, "Cat": 3, "cat": 1}) == ("-1", "2", "10", "Cat")


def test_output_starts_no_formula(tmp_path):
    write_csv(tmp_path / "out.csv", ["cell"], [["=1+1"], ["@x"], ["-1"], ["-a"], [-2.5]])
    assert [row["cell"] for row in read_rows(tmp_path / "out.csv")] == ["'=1+1", "'@x", "-1", "'-a", "-2.5"]
