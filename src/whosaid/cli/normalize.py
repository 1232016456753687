import argparse
import os

from whosaid.cli.console import warn
from whosaid.core import storage
from whosaid.core.errors import InputError, bullet_list
from whosaid.core.spreadsheet import write_csv
from whosaid.data.item_search import find_items, shortest_ids
from whosaid.data.items import WHOLE_FILE, ItemForm, try_items
from whosaid.data.screening import describe_doubts, inspect_items
from whosaid.inference.contents import Depth, ItemError
from whosaid.inference.decode import encode_png, examine
from whosaid.inference.fundus import normalize_fundus

PAPER_SIZE = 587


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="photographs, folders of them, or Parquet files")
    parser.add_argument("--output", required=True, metavar="DIR", help="for the crops and disks.csv")
    parser.add_argument("--size", type=int, default=PAPER_SIZE, help="the crops' side in pixels (default: %(default)s)")
    parser.add_argument(
        "--bit-depth", type=int, choices=range(8, 33), metavar="BITS", help="in use in deep pictures that do not say"
    )


def execute(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.size <= 4096:
        raise InputError(f"--size {arguments.size}: give a side from 1 to 4096 pixels.")
    output = arguments.output
    search = find_items(arguments.images, ItemForm(kind="image"))
    pictures, depth = search.items, Depth(arguments.bit_depth)
    if not depth.bits:
        depth = Depth.holding(own.bits for own in inspect_items(pictures, search.form, "", None, []).values())
    files = [picture.location.source for picture in pictures if picture.location.position == WHOLE_FILE]
    if any(_resolved(file).startswith(storage.join(_resolved(output), "")) for file in files):
        raise InputError(
            f"{output}: some of the photographs are in this folder, and could be overwritten. Choose another."
        )
    names = dict(zip((picture.location for picture in pictures), _crop_names(shortest_ids(pictures)), strict=True))
    found = {}
    doubts = []
    for location, content in try_items(names, search.form):
        try:
            if isinstance(content, ItemError):
                raise content
            if doubt := examine(content, depth).warning:
                doubts.append(f"{location}: {doubt}")
            crop, disk = normalize_fundus(content, arguments.size, depth)
        except ItemError as error:
            found[location] = ["", "", "", str(error), ""]
            storage.remove(storage.join(output, names[location]))  # an earlier crop would pass for this one's
        else:
            storage.write_bytes(storage.join(output, names[location]), encode_png(crop))
            found[location] = [*(f"{value:.1f}" for value in disk), "ok", names[location]]
    rows = [[picture.name, *found[picture.location]] for picture in pictures]
    write_csv(storage.join(output, "disks.csv"), ("file", "center_x", "center_y", "radius", "status", "crop"), rows)
    warn(*search.warnings, *describe_doubts(doubts, "pictures"))
    if failures := [f"{row[0]}: {row[4]}" for row in rows if row[4] != "ok"]:
        warn(f"these photographs were set aside:{bullet_list(failures)}")
    cropped = f"{len(rows) - len(failures):,} of {len(rows):,} photographs{search.skipped_note}"
    print(f"Cropped {cropped}; see {storage.join(output, 'disks.csv')}")


def _resolved(address: str) -> str:
    return address if storage.is_remote(address) else os.path.realpath(address)  # which bears a link to itself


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
