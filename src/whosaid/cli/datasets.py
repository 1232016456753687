import argparse
import zipfile
from pathlib import Path

from whosaid.cli.options import staged_folder
from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.data.public_sets import CATALOGUE, Archive, PublicSet, download, verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", choices=CATALOGUE, help="without it, the data sets are listed")
    parser.add_argument("--output", metavar="DIR", help="default: data/NAME")
    parser.add_argument(
        "--archive", type=Path, action="extend", nargs="+", default=[], metavar="FILE", help="use a copy that you have"
    )
    parser.add_argument("--mirror", metavar="URL", help="fetch the archives, under their own names, from here")
    parser.add_argument("--skip-checksums", action="store_true")


def _credit(public: PublicSet) -> str:
    return f"Credit: {public.credit}\nLicence: {public.licence}"


def execute(arguments: argparse.Namespace) -> None:
    for name in [arguments.name] if arguments.name else CATALOGUE:
        print(f"{name}: {CATALOGUE[name].summary}\n{_credit(CATALOGUE[name])}\n", flush=True)
    if not arguments.name:
        return
    public, output = CATALOGUE[arguments.name], arguments.output or f"data/{arguments.name}"
    if storage.is_file(storage.join(output, "grades.csv")) and not storage.is_file(storage.join(output, "CREDIT.txt")):
        raise InputError(
            f"{output}: it has grades of another origin, which would be overwritten. Choose another --output."
        )
    with staged_folder(output) as folder:
        if storage.is_remote(output) and storage.is_file(storage.join(output, "config.yaml")):
            storage.copy(storage.join(output, "config.yaml"), folder / "config.yaml")  # it stays as it is
        given, paths = _match(arguments.archive, public.archives), []
        for archive in public.archives:
            path = given.get(archive, folder / "archives" / archive.name)
            if not path.exists():
                download(storage.join(arguments.mirror, archive.name) if arguments.mirror else archive.url, path)
            verify(path, None if arguments.skip_checksums else archive.sha256)
            paths.append(path)
        project = public.prepare(paths)
        project.write(arguments.name, _credit(public), folder)
    print(f"{len(project.pictures):,} pictures and {len(project.grades):,} grades are in {output}")
    print(f"Next: whosaid run {storage.join(output, 'config.yaml')}")


def _match(files: list[Path], archives: tuple[Archive, ...]) -> dict[Archive, Path]:
    """By kind, tar or zip, since a browser may have renamed them."""
    matched: dict[Archive, Path] = {}
    for file in files:
        if not file.is_file():
            raise InputError(f"{file}: no such file. Correct --archive.")
        fitting = [a for a in archives if len(archives) == 1 or a.name.endswith(".zip") == zipfile.is_zipfile(file)]
        if fitting[0] in matched:
            raise InputError(
                f"{file} and {matched[fitting[0]]} would both stand for {fitting[0].name}. Give one of them."
            )
        matched[fitting[0]] = file
    return matched
