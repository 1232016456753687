import json
import os
import subprocess
import sys

from project import CLASSES, ingested

from whosaid.cli.main import main
from whosaid.config import load_config


def check(capsys, *arguments):
    status = main(["check", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_labelme(real_data, capsys):
    status, found = check(capsys, real_data / "labelme" / "grades.csv")
    assert (status, found["grades"], found["images"], found["graders"], len(found["classes"])) == (0, 2547, 1000, 59, 8)
    assert (min(found["workloads"].values()), max(found["workloads"].values())) == (3, 182)
    assert (found["agreement_within"], sum(found["class_counts"].values())) == (None, 2547)


def test_a_config_shows_what_a_run_would_set_aside(project, capsys):
    project.picture("im001").unlink()
    project.picture("im005").write_bytes(project.picture("im200").read_bytes())
    for row in project.reference:
        row["Patient ID"] = "p" if row["image_id"] in ("im000", "im201") else ""
    status, found = check(capsys, project.write())
    assert (status, found["grades"], found["classes"]) == (0, len(project.grades), CLASSES)
    assert found["run"]["images"] == project.ingest().manifest.images == {"train": 117, "val": 40, "test": 60}
    assert found["run"]["excluded_images"] == {"missing_picture": 1, "duplicate_picture": 1, "group_in_other_split": 1}
    capsys.readouterr()
    assert main(["check", str(project.write())]) == 0
    text = capsys.readouterr().out
    assert all(
        part in text for part in ("'im001'", "identical to 'im200'", "one group with", "Krippendorff's alpha: 0.")
    )


def test_all_problems_come_at_once(project, capsys):
    project.grades[0]["grader_id"] = ""
    project.grades[5]["grade"] = "seven"
    project.reference[200]["grade"] = "eight"
    (project.folder / "more.csv").write_text("image_id,grade\na,one\n")
    project.settings["data"] |= {"grades": ["grades.csv", "more.csv", "lost.csv"], "group_column": "patient"}
    for image_id in project.ids[:20]:
        project.picture(image_id).unlink()
    status, found = check(capsys, project.write())
    expected = (
        "lost.csv: no such",
        "more.csv: no column",
        "grades.csv, row 2",
        "'patient'",
        "20 of 220",
        "row 7",
        "row 202",
    )
    assert status == 2
    assert [part in problem for part, problem in zip(expected, found["problems"], strict=True)] == [True] * 7


def test_flags(tmp_path, capsys):
    for name, text in (("ann.csv", "pic;says\na;Y\nb;blurred\n"), ("bo.csv", "pic;says\na;yes\nb;no\n")):
        (tmp_path / name).write_text(text)
    flags = ["--column=image_id=pic", "--column=grade=says", "--alias=y=yes", "--ungradable=blurred"]
    _, found = check(capsys, tmp_path, *flags, "--grader-from-file-name", "--classes", "yes", "no")
    assert (found["workloads"], found["class_counts"]) == ({"ann": 1, "bo": 2}, {"yes": 2, "no": 1})
    assert "--grader-from-file-name" in check(capsys, tmp_path, *flags)[1]["problems"][0]


def test_every_command_says_what_it_read(tmp_path, capsys):
    (tmp_path / "g.csv").write_text("task,worker,label\na,x,1\na,y,2\nb,x,1\nb,y,2\n")
    output = f"--output={tmp_path / 'out.csv'}"
    for command in (["check"], ["consensus", output], ["regrade", output]):
        (tmp_path / "out.csv").unlink(missing_ok=True)
        assert main([*command, str(tmp_path / "g.csv")]) == 0
        printed = capsys.readouterr()
        said = printed.out if command == ["check"] else printed.err  # scripts parse the others' standard output
        assert "g.csv: long, 4 rows (image_id: task; grader_id: worker; grade: label)" in said


def test_hints_about_privileged_columns_and_a_scale(tmp_path, capsys):
    rows = [f"im{n // 2},g{n % 2},R{n // 4},{n * 1.5},{'ab'[n % 2]},note {n},x,R{n // 4}\n" for n in range(12)]
    (tmp_path / "g.csv").write_text("".join(["image,rater,grade,zoom,clinic,remark,study,gold\n", *rows]))
    _, found = check(capsys, tmp_path / "g.csv")
    assert found["privileged_candidates"] == ["grader_id", "zoom", "clinic", "experience"]
    [hint] = found["warnings"]
    assert "R0, R1, R2 look like a scale" in hint and "ordinal: true" in hint


def test_a_run_says_what_it_read_and_warns_of_the_references_encoding(project, caplog):
    config = project.write()
    reference = project.folder / project.settings["data"]["reference"]
    reference.write_bytes("Références\n\n".encode("cp1252") + reference.read_bytes())
    ingested(load_config(config), project.folder)
    assert f"long, {len(project.grades):,} rows (image_id: image_id; grader_id: grader_id; grade: grade)" in caplog.text
    assert f"{reference.name}: not UTF-8" in caplog.text


def test_a_misspelt_privileged_column_is_not_answered_with_the_grade(project, capsys):
    _, found = check(capsys, project.write(), "--set", "privileged=[Grader]")
    assert "Did you mean 'grader_id'?" in found["problems"][0]


def test_a_no_break_space_in_a_config_is_named(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("name: eyes\ndata:\n\u00a0 grades: g.csv\n")
    assert main(["check", str(tmp_path / "c.yaml")]) == 2
    assert "line 3: a no-break space" in capsys.readouterr().err


def test_a_reader_that_leaves_early_gets_no_traceback(project):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "whosaid", "check", project.write()]
    with os.fdopen(writer) as closed:
        ended = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (1, b"")
