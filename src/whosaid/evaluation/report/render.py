"""The templates, with users' text made harmless for each kind of page, and the geometry of their charts."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import jinja2

from whosaid.evaluation.results import TITLES, Summary, cell, describe_choice


@dataclass(frozen=True)
class Axes:
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    x_title: str
    y_title: str

    LEFT: ClassVar = 52
    RIGHT: ClassVar = 388
    TOP: ClassVar = 10
    BOTTOM: ClassVar = 256

    def x(self, value: float) -> float:
        return round(self.LEFT + (self.RIGHT - self.LEFT) * _share(value, self.x_range), 1)

    def y(self, value: float) -> float:
        return round(self.BOTTOM - (self.BOTTOM - self.TOP) * _share(value, self.y_range), 1)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))

    @staticmethod
    def ticks(span: tuple[float, float]) -> list[float]:
        rough = max(span[1] - span[0], 1e-9) / 5
        step = min(s for f in (1, 2, 5, 10) if (s := f * 10 ** math.floor(math.log10(rough))) >= rough * 0.999)
        return [round(n * step, 9) for n in range(math.ceil(span[0] / step), math.floor(span[1] / step + 1e-9) + 1)]


def _share(value: float, span: tuple[float, float]) -> float:
    return min(max((float(value) - span[0]) / max(span[1] - span[0], 1e-9), 0), 1)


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
    environment.globals |= {"Axes": Axes, "TITLES": TITLES, "cell": cell, "zip": zip}
    environment.globals |= {"Summary": Summary, "describe_choice": describe_choice}
    environment.filters["count"] = "{:,}".format
    return environment.get_template(template).render(context) + "\n"
