"""The texts that a labelling tool must show, which are not files that it could link to."""

from collections.abc import Sequence

from whosaid.consensus.graders.evidence import Backlog
from whosaid.core.errors import InputError


def task_texts(backlog: Backlog, image_ids: Sequence[str]) -> dict[str, str] | None:
    """None for pictures. Feature vectors have nothing to show but their ids."""
    kind = backlog.item_form.get("kind")
    if kind == "features":
        return {image_id: image_id for image_id in image_ids}
    if kind != "text":
        return None
    from whosaid.data.item_search import (
        find_items,
        match_items,  # these load the picture decoders, which grades alone do without
    )
    from whosaid.data.items import ItemForm, read_items

    found = find_items([str(backlog.items)], ItemForm(**backlog.item_form))
    items = match_items(image_ids, found.items)
    if gone := [image_id for image_id in image_ids if image_id not in items]:
        raise InputError(f"{backlog.items}: the text {gone[0]!r} is no longer here. Restore it, or run again.")
    contents = dict(read_items((item.location for item in items.values()), found.form))
    return {image_id: contents[item.location].decode() for image_id, item in items.items()}
