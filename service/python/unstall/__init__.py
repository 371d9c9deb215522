"""Says why a CUDA or PyTorch program is slow or hangs, and what each fix is worth."""

from unstall._analysis import analyze, diff
from unstall._native import VERSION as __version__
from unstall._native import Error, Table
from unstall._results import Diff, Finding, Report, Site, Thread
from unstall._torch import Run, handler, profile

__all__ = [
    "Diff",
    "Error",
    "Finding",
    "Report",
    "Run",
    "Site",
    "Table",
    "Thread",
    "__version__",
    "analyze",
    "diff",
    "handler",
    "profile",
]
