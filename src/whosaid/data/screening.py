"""What can be known about pictures without decoding them: missing, not a picture, or a copy of a held-out one."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from whosaid.data.pictures import Location, find_pictures, match_pictures, read_pictures
from whosaid.data.set_aside import BAD_PICTURE, DUPLICATE_PICTURE, MISSING_PICTURE, SetAside
from whosaid.data.splits import SPLITS
from whosaid.imaging.decode import PictureError, open_picture


class ScreenedPicture(NamedTuple):
    location: Location
    sha256: str


def screen_pictures(pattern: str, splits: Mapping[str, str]) -> tuple[dict[str, ScreenedPicture], list[SetAside]]:
    """The usable picture of each image in `splits`, and the images that have none."""
    locations = match_pictures(splits, find_pictures([pattern]))
    set_aside = [
        SetAside(image_id, split, MISSING_PICTURE, f"no picture with this id in {pattern}")
        for image_id, split in splits.items()
        if image_id not in locations
    ]
    ids_at: dict[Location, list[str]] = defaultdict(list)
    for image_id, location in locations.items():
        ids_at[location].append(image_id)
    usable: dict[str, ScreenedPicture] = {}
    for location, content in read_pictures(ids_at):
        try:
            open_picture(content)
        except PictureError as error:
            set_aside += [SetAside(i, splits[i], BAD_PICTURE, f"{location}: {error}") for i in ids_at[location]]
        else:
            usable |= dict.fromkeys(ids_at[location], ScreenedPicture(location, hashlib.sha256(content).hexdigest()))
    copies = _copies_of_held_out(usable, splits)
    for copy in copies:
        del usable[copy.image_id]
    return usable, sorted(set_aside + copies)


def _copies_of_held_out(pictures: Mapping[str, ScreenedPicture], splits: Mapping[str, str]) -> list[SetAside]:
    """Of identical pictures, only those in the latest split stay: test before validation before training."""
    keeper: dict[str, str] = {}
    copies = []
    for image_id in sorted(pictures, key=lambda image_id: (-SPLITS.index(splits[image_id]), image_id)):
        kept = keeper.setdefault(pictures[image_id].sha256, image_id)
        if splits[kept] != splits[image_id]:
            detail = f"identical to {kept!r} ({splits[kept]})"
            copies.append(SetAside(image_id, splits[image_id], DUPLICATE_PICTURE, detail))
    return copies
