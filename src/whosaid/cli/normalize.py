import argparse
import sys
from pathlib import Path

from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.picture_ids import shortest_ids
from whosaid.data.pictures import WHOLE_FILE, find_pictures, read_pictures
from whosaid.inference.decode import PictureError, encode_png
from whosaid.inference.fundus import normalize_fundus

PAPER_SIZE = 587


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="photographs, folders of them, or Parquet files")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="for the crops and disks.csv")
    parser.add_argument("--size", type=int, default=PAPER_SIZE, help="the crops' side in pixels (default: %(default)s)")


def execute(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.size <= 4096:
        raise InputError(f"--size {arguments.size}: give a side from 1 to 4096 pixels.")
    output = arguments.output.resolve()
    pictures = find_pictures(arguments.images)
    files = [Path(picture.location.source).resolve() for picture in pictures if picture.location.position == WHOLE_FILE]
    if any(file.is_relative_to(output) for file in files):
        raise InputError(
            f"{output}: some of the photographs are in this folder, and could be overwritten. Choose another."
        )
    names = dict(zip((picture.location for picture in pictures), _crop_names(shortest_ids(pictures)), strict=True))
    found = {}
    for location, content in read_pictures(names):
        try:
            crop, disk = normalize_fundus(content, arguments.size)
        except PictureError as error:
            found[location] = ["", "", "", str(error), ""]
            (output / names[location]).unlink(missing_ok=True)  # an earlier run's crop would pass for this one's
        else:
            storage.write_bytes(str(output / names[location]), encode_png(crop))
            found[location] = [*(f"{value:.1f}" for value in disk), "ok", names[location]]
    rows = [[picture.name, *found[picture.location]] for picture in pictures]
    write_csv(output / "disks.csv", ("file", "center_x", "center_y", "radius", "status", "crop"), rows)
    if failures := [f"{row[0]}: {row[4]}" for row in rows if row[4] != "ok"]:
        print(f"warning: these photographs were set aside:{bullet_list(failures)}", file=sys.stderr)
    print(f"Cropped {len(rows) - len(failures):,} of {len(rows):,} photographs; see {arguments.output / 'disks.csv'}")


def _crop_names(image_ids: list[str]) -> list[str]:
    """Plain and distinct file names, whatever the ids hold."""
    names: list[str] = []
    taken: set[str] = set()
    for index, image_id in enumerate(image_ids, 1):
        stem = "".join(c if c.isalnum() or c in " -_." else "_" for c in image_id)[-100:].lstrip(".") or "_"
        while stem.casefold() in taken:
            stem = f"{stem}-{index}"
        taken.add(stem.casefold())
        names.append(f"{stem}.png")
    return names
