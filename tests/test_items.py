"""Reading texts and feature vectors, and accounting for every file."""

import json

import numpy as np
import pandas as pd
import pytest
from dicom_files import dicom
from project import drawn_camera, encoded, read_rows

from whosaid.cli.main import main
from whosaid.core.errors import InputError
from whosaid.data.item_search import find_items, match_items, shortest_ids
from whosaid.data.items import ItemForm, try_items
from whosaid.inference.decode import FORMATS
from whosaid.inference.encoder import EncoderSpec
from whosaid.inference.serving import request_items

IDS = [f"a{index}" for index in range(12)]
VECTORS = np.random.default_rng(0).integers(-999, 999, (12, 3)) / 8
COLUMNS = pd.DataFrame(VECTORS, columns=["Age", "dose mg", "x"]).assign(image_id=IDS)
LISTS = pd.DataFrame({"image_id": IDS, "features": list(VECTORS)})
TEXTS = ['She said, "no";\nthen left.', "=1+1", "Größe 日本語", "NA", *(f"review {n}, short" for n in range(8))]
TEXT_TABLE = pd.DataFrame({"image_id": IDS, "text": TEXTS, "stars": range(12)})


def read(path, **form):
    found = find_items([str(path)], ItemForm(**form))
    contents = dict(try_items((item.location for item in found.items), found.form))
    return found.form.kind, {i: contents[item.location] for i, item in match_items(IDS, found.items).items()}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("lists.parquet", LISTS.to_parquet),
        ("named.parquet", LISTS.rename(columns={"features": "embedding", "image_id": "id"}).to_parquet),
        ("columns.parquet", COLUMNS.to_parquet),
        ("shuffled.parquet", COLUMNS.sample(frac=1, random_state=0).to_parquet),  # pandas adds its index
        ("columns.csv", COLUMNS.to_csv),
        ("european.csv", lambda path: COLUMNS.to_csv(path, sep=";", decimal=",", index=False)),
        ("columns.xlsx", COLUMNS.to_excel),
        ("indexed.csv", COLUMNS.set_index("image_id").rename_axis(None).to_csv),
        ("resaved.csv", COLUMNS.assign(**dict.fromkeys(["Unnamed: 0.1", "level_0", "...1"], range(12))).to_csv),
        ("scalars.csv", LISTS.assign(features=[list(vector) for vector in VECTORS]).to_csv),
        ("numpy.csv", LISTS.to_csv),
        ("lists.csv", LISTS.assign(features=[json.dumps(v) for v in VECTORS.tolist()]).to_csv),
        ("lists.jsonl", lambda path: LISTS.to_json(path, orient="records", lines=True)),
    ],
)
def test_vectors_are_the_same_however_they_were_saved(tmp_path, name, write):
    write(tmp_path / name)
    assert read(tmp_path / name) == ("features", dict(zip(IDS, map(bytes, VECTORS.astype("<f4")), strict=True)))


def write_folder(path):
    path.mkdir()
    TEXT_TABLE[["image_id", "stars"]].to_csv(path / "about.csv")
    for index, (image_id, text) in enumerate(zip(IDS, TEXTS, strict=True)):
        (path / f"{image_id}.txt").write_text(text + "\n", ["utf-8", "utf-16", "utf-8-sig"][index % 3], newline="\r\n")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", TEXT_TABLE.to_parquet),
        ("t.csv", TEXT_TABLE.to_csv),
        ("t.tsv", lambda path: TEXT_TABLE.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n")),
        ("t.jsonl", lambda path: TEXT_TABLE.to_json(path, orient="records", lines=True)),
        ("folder", write_folder),
    ],
)
def test_texts_are_the_same_however_they_were_saved(tmp_path, name, write):
    write(tmp_path / name)
    assert read(tmp_path / name) == ("text", dict(zip(IDS, map(str.encode, TEXTS), strict=True)))


def test_the_whole_table_says_what_a_comma_means(tmp_path):
    (tmp_path / "decimal.csv").write_text("image_id;a;b;\na0;1,250;0,5;\na1;2,125;TRUE;\n")
    (tmp_path / "thousands.csv").write_text('image_id,a,b\na0,"1,250",0.5\na1,"2,125",1\n')
    for name, unit in (("decimal.csv", 1), ("thousands.csv", 1000)):
        vectors = [np.frombuffer(content, "<f4").tolist() for content in read(tmp_path / name)[1].values()]
        assert vectors == [[1.25 * unit, 0.5], [2.125 * unit, 1]]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("a;b\na0;1.250;0,5\na1;850;1.234,5", [[1250, 0.5], [850, 1234.5]]),
        ("a;b\na0;1,250;3\na1;2;3", ["decimals or thousands", [2, 3]]),
        ("a;b\na0;1,250;0.5\na1;2,5;3", ["decimals or thousands", [2.5, 3]]),
        ("a;b\na0;1,2,3;0.5\na1;1,250.5;3", ["not a finite number", [1250.5, 3]]),
        ('features\na0;"0,5;1,5"\na1;"0.5; 1.5"', ["not a list of numbers", [0.5, 1.5]]),
    ],
)
def test_a_number_that_can_be_read_in_two_ways_is_never_guessed(tmp_path, table, expected):
    (tmp_path / "t.csv").write_text(f"image_id;{table}\n")
    for content, own in zip(read(tmp_path / "t.csv")[1].values(), expected, strict=True):
        assert own in str(content) if isinstance(own, str) else np.frombuffer(content, "<f4").tolist() == own


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_counts_the_rows_is_no_feature(tmp_path, suffix):
    for name, table in (("with", COLUMNS.assign(serial=range(1, 13))), ("without", COLUMNS)):
        getattr(table, f"to_{suffix}")(tmp_path / f"{name}.{suffix}")
    [warning] = find_items([str(tmp_path / f"with.{suffix}")], ItemForm()).warnings
    assert "'serial' counts the rows" in warning
    assert read(tmp_path / f"with.{suffix}")[1] == read(tmp_path / f"without.{suffix}")[1]


def test_texts_under_another_heading_are_not_taken_for_vectors(tmp_path):
    reviews = ["[spoilers] dull", *(f"review {number}" for number in range(11))]
    pd.DataFrame({"id": range(12), "review": reviews}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"'review' holds no numbers.*data\.text_column"):
        read(tmp_path / "t.csv")


def test_columns_are_taken_by_name(tmp_path):
    COLUMNS.to_csv(tmp_path / "first.csv", index=False)
    COLUMNS.iloc[:, ::-1].assign(note="fine").to_parquet(tmp_path / "second.parquet")
    assert read(tmp_path / "second.parquet", kind="features", columns=("age", "Dose mg", "x")) == read(
        tmp_path / "first.csv"
    )
    with pytest.raises(InputError, match="'note' holds no numbers"):
        read(tmp_path / "second.parquet")


@pytest.mark.parametrize("table", [COLUMNS, LISTS.rename(columns={"features": "embedding"})])
def test_a_request_may_have_the_columns_of_training(table):
    encoder = EncoderSpec("features", "", "vectors", width=3, columns=tuple(table.columns.drop("image_id")))
    assert request_items(table, encoder) == list(map(bytes, VECTORS.astype("<f4")))


def test_a_list_of_texts_in_one_cell_is_told_its_cure():
    [fault] = request_items(pd.DataFrame([{"text": TEXTS}]), EncoderSpec("text", "", "hashing"))
    assert "send a DataFrame" in str(fault)


def test_a_table_about_the_items_is_not_taken_for_their_features(tmp_path):
    COLUMNS.to_csv(tmp_path / "about.csv")
    LISTS.to_parquet(tmp_path / "items.parquet")
    found = find_items([str(tmp_path)], ItemForm())
    assert (len(found.items), found.form.columns) == (12, ())
    assert "about.csv: no column named features" in found.skipped[0]


@pytest.mark.parametrize("name", ["Label", "labels", "class_id", "y_true", "Ground Truth", "Patient No", "mrn"])
def test_a_label_is_never_taken_for_a_feature(tmp_path, name):
    COLUMNS.assign(**{name: 1}).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match=f"'{name}' would give the answer away"):
        read(tmp_path / "t.csv")


def test_faulty_vectors_are_told_by_row(project):
    vectors = np.random.default_rng(0).normal(size=(220, 4)).tolist()
    table = pd.DataFrame(vectors, columns=list("abcd"), dtype=object).assign(image_id=project.ids)
    table.loc[3, "b"], table.loc[5, "c"], table.loc[7, "d"] = "2021-03-04", None, 1e39
    table.to_csv(project.folder / "items.csv", index=False)
    vectors[3], vectors[5], vectors[7] = [1.0], [1.0, np.nan, 1.0, 1.0], None
    pd.DataFrame({"image_id": project.ids, "features": vectors}).to_parquet(project.folder / "items.parquet")
    del project.settings["backbone"]
    expected = {
        "items.csv": [
            "row 5: the column 'b' holds '2021-03-04'",
            "row 7: the column 'c' is empty",
            "row 9: the column",
        ],
        "items.parquet": ["row 4: the vector's length is 1, where 4", "row 6: feature 2 is missing", "row 8: no feat"],
    }
    for name, faults in expected.items():
        manifest = project.ingest(f"data.items={project.folder / name}").manifest
        assert manifest.images["train"] == 117
        assert all(f"{name}, {fault}" in "".join(manifest.warnings) for fault in faults)


@pytest.fixture
def mixed(tmp_path):
    folder, picture = tmp_path / "mixed", drawn_camera(3)[0]
    folder.mkdir()
    (folder / "a.jpg").write_bytes(picture)
    (folder / "misnamed.HEIC").write_bytes(picture)
    (folder / "phone.heic").write_bytes(b"\0\0\0\x1cftypheic")
    (folder / "notes.txt").write_text("about the pictures")
    (folder / "gone.png").symlink_to(tmp_path / "nowhere.png")
    pd.DataFrame({"image_id": ["a", "b"], "image": [picture] * 2}).to_parquet(folder / "more.parquet")
    pd.DataFrame({"image_id": ["a"], "site": ["x"]}).to_parquet(folder / "sites.parquet")
    return folder


def test_normalize_accounts_for_every_file(mixed, tmp_path, capsys):
    assert main(["normalize", str(mixed), "--output", str(tmp_path / "out"), "--size=32"]) == 0
    statuses = {row["file"]: row["status"] for row in read_rows(tmp_path / "out" / "disks.csv")}
    assert "leads nowhere" in statuses.pop("gone.png")
    assert statuses == dict.fromkeys(["a.jpg", "misnamed.HEIC", "a", "b"], "ok")
    printed, warned = capsys.readouterr()
    assert "4 of 5 photographs (other files skipped: 3)" in printed
    assert all(name in warned for name in ("phone.heic", "notes.txt", "sites.parquet"))


def test_neither_a_table_of_paths_nor_a_link_to_itself_stops_the_others(mixed, tmp_path, capsys):
    pd.DataFrame({"image_id": ["c"], "image": ["a.jpg"]}).to_parquet(mixed / "paths.parquet")
    (mixed / "loop.png").symlink_to("loop.png")
    assert main(["normalize", str(mixed), "--output", str(tmp_path / "out"), "--size=32"]) == 0
    assert "4 of 6 photographs (other files skipped: 4)" in capsys.readouterr().out


def test_every_format_is_recognised_without_a_suffix(tmp_path):
    for name in FORMATS:
        (tmp_path / name).write_bytes(encoded(np.zeros((4, 4, 3), np.uint8), name))
    assert {item.name for item in find_items([str(tmp_path)], ItemForm()).items} == set(FORMATS)


def test_a_file_and_a_row_never_share_an_id(mixed):
    ids = shortest_ids(find_items([str(mixed)], ItemForm()).items)
    assert len(set(ids)) == len(ids) == 5


def test_a_converted_picture_wins_over_the_dicom_file_beside_it(tmp_path):
    pixels = np.zeros((4, 4), np.uint8)
    for name, content in {"a.dcm": dicom(pixels), "a.png": encoded(pixels), "b.dcm": dicom(pixels)}.items():
        (tmp_path / name).write_bytes(content)
    matched = match_items(["a", "b"], find_items([str(tmp_path)], ItemForm()).items)
    assert [item.name for item in matched.values()] == ["a.png", "b.dcm"]
