"""The templates, with users' text made harmless for each kind of page."""

import re
from typing import Any

import jinja2

from whosaid.evaluation.metrics import METRICS
from whosaid.evaluation.report.charts import Axes
from whosaid.evaluation.results_table import TITLES, cell


def _plain_in_markdown(value: object) -> str:
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*_\[\]|#!~]", r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;")


def render(template: str, **context: Any) -> str:
    is_html = ".html" in template
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("whosaid.evaluation.report"),
        autoescape=is_html,
        finalize=None if is_html else _plain_in_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"Axes": Axes, "TITLES": TITLES, "METRICS": METRICS, "cell": cell, "zip": zip}
    environment.filters["count"] = "{:,}".format
    return environment.get_template(template).render(context) + "\n"
