"""Offline evaluation: a log replayed through the code that serves."""

from upwell.evaluation.evaluate import evaluate
from upwell.evaluation.outcomes import Plan
from upwell.evaluation.report import Report

__all__ = ["Plan", "Report", "evaluate"]
