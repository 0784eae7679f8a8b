"""A report as one HTML page."""

import math
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from upwell.evaluation import wording
from upwell.evaluation.intervals import Estimate
from upwell.evaluation.metrics import DEFAULT
from upwell.evaluation.report import Report


def axis_end(estimates: Iterable[Estimate]) -> float:
    """The least round number that no interval passes."""
    reach = max(max(each.value, each.high or 0) for each in estimates) or 1.0
    unit = 10.0 ** math.floor(math.log10(reach))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * unit >= reach)


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("upwell.evaluation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html")
    return template.render(report=report, words=wording, axis_end=axis_end, default=DEFAULT)
