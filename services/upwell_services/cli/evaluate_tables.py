"""An evaluation's report as tables for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from upwell.evaluation import Report
from upwell.evaluation.wording import interval, number, scope, title, verdict

_WIDTH = 100


def show(report: Report) -> None:

    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    overall = report.overall
    console.print(scope(report), _overall_table(report), _group_table(report), sep="\n")
    if report.ratings:
        console.print(_rating_table(report))
    if overall.branches:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in overall.branches.items())
        console.print(f"Branches that served auto: {shares}.")
    if overall.lift:
        console.print(verdict(overall.lift))
    if report.log.rejected:
        console.print(f"Rejected: {report.log.rejected:,}.")


def _table(*headings: str) -> Table:

    figures = (Column(heading, justify="right", overflow="fold") for heading in headings)
    return Table(Column("Strategy", overflow="fold"), *figures, box=box.SIMPLE_HEAD, pad_edge=False)


def _overall_table(report: Report) -> Table:

    measures = (f"{name}@{report.plan.k} (95%)" for name in ("NDCG", "Hit rate", "MRR"))
    table = _table(*measures, "Coverage", "Novelty")
    for name, quality in report.overall.strategies.items():
        estimates = (quality.ndcg, quality.hit_rate, quality.mrr)
        cells = (f"{number(each.value)} {interval(each)}" for each in estimates)
        table.add_row(name, *cells, f"{quality.coverage:.1%}", number(quality.novelty, 1))
    return table


def _rating_table(report: Report) -> Table:
    table = _table("RMSE", "MAE", "Ratings")
    for name, error in report.ratings.items():
        table.add_row(name, f"{error.rmse:.3f}", f"{error.mae:.3f}", f"{error.ratings:,}")
    return table


def _group_table(report: Report) -> Table:

    groups = {
        f"{title(name)} ({group.questions:,})\nNDCG@{report.plan.k} (95%)": group
        for name, group in report.groups.items()
        if name != "all" and group.questions
    }
    table = _table(*groups)
    for name in report.overall.strategies:
        estimates = (group.strategies[name].ndcg for group in groups.values())
        table.add_row(name, *(f"{number(each.value)} {interval(each)}" for each in estimates))
    return table
