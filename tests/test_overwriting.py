import pytest
from project import read_rows, write_rows

from whosaid.cli.main import main

GRADES = "image_id,grader_id,grade\na,ann,x\na,bo,y\nb,ann,y\nb,cy,x\n"
PEOPLES_WORK = {
    "long": GRADES,
    "as a spreadsheet saves it": "\ufeffImage;Rater;Label\r\na;ann;x\r\n",
    "wide": "image_id,ann,bo\na,x,y\nb,y,y\n",
    "with a confidence": "image_id,grade,confidence,grader_id\na,x,0.9,ann\n",
    "one grader's, with a confidence": "image_id,grade,confidence,notes\na,x,0.9,dark\n",
    "a corrected consensus": "image_id,grade,confidence,tied,graders,p_x,p_y\na,y,0.9,false,2,0.9,0.1\n",
    "unclear": "image,cat,dog\na,3,0\nb,0,3\nc,1,2\n",
    "with a stray quote": GRADES + 'c,ann,"x\n',
    "JSON by item": '{"a": {"ann": "x"}, "b": {"ann": "y"}}',
    "reference": "image_id,grade\na,x\n",
}
WRITERS = [
    ["predict", "model", "pictures", "--output"],
    ["consensus", "g.csv", "--output"],
    ["consensus", "g.csv", "--output=c.csv", "--graders"],
    ["regrade", "g.csv", "--output"],
    ["regrade", "g.csv", "--output=q.csv", "--images"],
    ["regrade", "g.csv", "--output=q.csv", "--graders"],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.csv").write_text(GRADES)
    return tmp_path


@pytest.mark.parametrize("command", WRITERS, ids=" ".join)
@pytest.mark.parametrize("kind", PEOPLES_WORK)
def test_no_output_replaces_grades(folder, capsys, command, kind):
    (folder / "kept.csv").write_bytes(content := PEOPLES_WORK[kind].encode())
    assert main([*command, "kept.csv"]) == 2
    assert "kept.csv: it holds grades" in capsys.readouterr().err
    assert (folder / "kept.csv").read_bytes() == content


@pytest.mark.parametrize("command", WRITERS[1:], ids=" ".join)
@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_a_command_replaces_its_own_output_and_an_empty_file(folder, command, name):
    (folder / name).touch()
    assert main([*command, name]) == main([*command, name]) == 0
    assert (folder / name).read_text()


def test_predictions_are_replaced(folder):
    (folder / "p.csv").write_text("image_id,grade,confidence,p_-a,p_b,error\na,'-a,0.9,0.9,0.1,\nb,,,,,no picture\n")
    assert main(["consensus", "g.csv", "--output=p.csv"]) == 0


def test_a_queue_is_kept_once_someone_has_answered(folder):
    command = ["regrade", "g.csv", "--output=q.csv"]
    assert main(command) == 0
    first, *others = read_rows(folder / "q.csv")
    write_rows(folder / "q.csv", [first | {"grade": "x"}, *others])
    assert main(command) == 2
    assert read_rows(folder / "q.csv")[0]["grade"] == "x"


@pytest.mark.parametrize(
    "content",
    ["image_id,grade,split\na,,test\n", '{\n  "format": "drift",\n  "rows": 3\n}', "<!DOCTYPE html>\n<p a b>"],
)
def test_an_unanswered_sheet_our_json_and_a_page_are_replaced(folder, content):
    (folder / "old").write_text(content)
    assert main(["consensus", "g.csv", "--output=old"]) == 0


def test_compile_keeps_its_config(project, capsys):
    config = project.write()
    assert main(["compile", str(config), f"--output={config}"]) == 2
    assert "one of the inputs" in capsys.readouterr().err
