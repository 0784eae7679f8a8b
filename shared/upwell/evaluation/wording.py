"""Figures as words, the same in the terminal and on the page."""

from upwell.evaluation.intervals import Estimate
from upwell.evaluation.metrics import DEFAULT
from upwell.evaluation.report import Lift, Report


def title(group_name: str) -> str:
    return group_name.replace("_", " ").capitalize()


def number(value: float | None, digits: int = 3) -> str:
    return "?" if value is None else f"{value:.{digits}f}"


def interval(estimate: Estimate, digits: int = 3) -> str:
    return f"{number(estimate.low, digits)}–{number(estimate.high, digits)}"


def verdict(lift: Lift) -> str:
    ratio = lift.ratio
    if ratio.low is not None and ratio.low > 1:
        reading = "ahead"
    elif ratio.high is not None and ratio.high < 1:
        reading = "behind"
    else:
        reading = "too close to call"
    return (
        f"{DEFAULT} has {ratio.value:.2f}x the NDCG of {lift.over}, the best other strategy "
        f"({interval(ratio, 2)}): {reading}."
    )


def scope(report: Report) -> str:
    log, plan = report.log, report.plan
    left_out = f" Left out, with nothing to go on: {', '.join(report.left_out)}."
    return (
        f"{log.events:,} events, {log.users:,} users, {log.items:,} items. "
        f"{report.overall.questions:,} questions between {plan.start * 100:g}% and "
        f"{plan.end * 100:g}% of the log.{left_out if report.left_out else ''}"
    )
