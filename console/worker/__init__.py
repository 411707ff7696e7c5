"""Carries out queued decisions and rules, in the process that has the graphs and their keys."""

from pausepoint.console.worker.worker import Worker

__all__ = ["Worker"]
