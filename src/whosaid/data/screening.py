"""What can be known about pictures without decoding them: missing, not a picture, or a copy of a held-out one."""

from collections.abc import Mapping
from typing import NamedTuple

from whosaid.data.picture_hashes import inspect_pictures
from whosaid.data.picture_ids import match_pictures
from whosaid.data.pictures import Location, find_pictures
from whosaid.data.set_aside import BAD_PICTURE, DUPLICATE_PICTURE, MISSING_PICTURE, SetAside
from whosaid.data.splits import SPLITS


class ScreenedPicture(NamedTuple):
    location: Location
    sha256: str


def screen_pictures(
    pattern: str, splits: Mapping[str, str], cache_uri: str | None = None
) -> tuple[dict[str, ScreenedPicture], list[SetAside]]:
    """The usable picture of each image in `splits`, and the images that have none."""
    matched = match_pictures(splits, find_pictures([pattern]))
    set_aside = [
        SetAside(image_id, split, MISSING_PICTURE, f"no picture with this id in {pattern}")
        for image_id, split in splits.items()
        if image_id not in matched
    ]
    inspections = inspect_pictures(matched.values(), pattern, cache_uri)
    usable: dict[str, ScreenedPicture] = {}
    for image_id, (_, location, _) in matched.items():
        if fault := inspections[location].fault:
            set_aside.append(SetAside(image_id, splits[image_id], BAD_PICTURE, f"{location}: {fault}"))
        else:
            usable[image_id] = ScreenedPicture(location, inspections[location].sha256)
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
