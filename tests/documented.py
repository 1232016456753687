"""The commands and programs in the README and the docs."""

import re

from servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def block_with(text, language="sh"):
    [found] = [block for block in blocks(ROOT / "docs" / "serving.md", language) if text in block]
    return found


def shell_commands():
    """In the order of the docs, each on one line and without its comment."""
    lines = (
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", " ").replace("|\n", "| ").splitlines()
    )
    return list(dict.fromkeys(filter(None, (re.sub(r"(^|\s+)#.*", "", line).strip() for line in lines))))
