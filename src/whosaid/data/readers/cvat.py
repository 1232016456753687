"""CVAT's XML for images, as records. No other XML is read."""

from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from whosaid.core.errors import InputError
from whosaid.data.readers.json_records import Records

_OTHER_XML = {"annotation": "a Pascal VOC file", "View": "a labelling interface", "annotations": "CVAT's XML for video"}


def cvat_records(address: str, text: str) -> Records:
    try:
        root = fromstring(text.lstrip())
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"{address}: not valid XML ({error}). Export it again.") from None
    if root.tag != "annotations" or root.find("image") is None:
        raise InputError(
            f"{address}: this is {_OTHER_XML.get(root.tag, 'XML of an unknown kind')}, and the only XML that is read "
            "is 'CVAT for images', with tags. Export that, or a table."
        )
    assignees = {task.findtext("id"): task.findtext("assignee/username") for task in root.iterfind("meta//task")}
    assignee, owner = root.findtext("meta/*/assignee/username"), root.findtext("meta/*/owner/username")
    return [
        (
            number,
            {
                "cvat_image": image.get("name"),
                "assignee": assignees.get(image.get("task_id")) or assignee,
                "owner": owner,
                "answers": _answers(image),
            },
        )
        for number, image in enumerate(root.iterfind("image"), 1)
    ]


def _answers(image: Element) -> dict[str, list[Any]]:
    """The tags are one question, and each of their attributes is another."""
    answers: dict[str, list[Any]] = defaultdict(list)
    for mark in image:
        answers[mark.tag].append(mark.get("label") if mark.tag == "tag" else mark.attrib)
    for attribute in image.iterfind("tag/attribute"):
        answers[attribute.get("name", "attribute")].append(attribute.text)
    return answers
