"""Recording with torch.profiler. PyTorch is imported only by `profile`."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from unstall._analysis import analyze
from unstall._native import Error
from unstall._results import Report


def _report_of(profiler: Any, name: str, trace: str | os.PathLike[str] | None = None) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        path = os.fspath(trace or Path(folder, "trace.json"))
        profiler.export_chrome_trace(path)
        # Cuspy packs the file, and adds to its name.
        return analyze(path if os.path.exists(path) else f"{path}.gz", name=name)


class Run:
    """What `profile` yields."""

    _report: Report | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise Error("the report is made when the `with` block ends without an exception")
        return self._report


@contextmanager
def profile(trace: str | os.PathLike[str] | None = None, *, stacks: bool = True) -> Iterator[Run]:
    """Record a block with torch.profiler, and diagnose it. It should run ten steps or more.

    `trace` keeps the profiler's file. Without `stacks` the host is slowed less, but findings name no function.
    """
    import torch

    if not torch.cuda.is_available():
        raise Error("PyTorch sees no GPU, so there is nothing to profile")
    # Without these events, what a sync waits for must be inferred from the times.
    config = torch.profiler._ExperimentalConfig(enable_cuda_sync_events=True)
    run = Run()
    torch.cuda.synchronize()
    with torch.profiler.profile(with_stack=stacks, experimental_config=config) as profiler:
        yield run
    run._report = _report_of(profiler, os.path.basename(trace) if trace else "profile", trace)


def handler(folder: str | os.PathLike[str]) -> Callable[[Any], None]:
    """For torch.profiler's `on_trace_ready`: save a report in `folder`/stepN, or in `folder`/stepN/rankR for a job.

    It prints the verdict. A failure is only a warning, so that the training goes on.
    """

    def diagnose(profiler: Any) -> str:
        distributed = sys.modules.get("torch.distributed")
        place = Path(f"step{profiler.step_num}")
        if distributed and distributed.is_available() and distributed.is_initialized():
            place /= f"rank{distributed.get_rank()}"
        report = _report_of(profiler, place.as_posix())
        report.save(folder / place)
        return f"{report.verdict} See {folder / place / 'report.html'}"

    def on_trace_ready(profiler: Any) -> None:
        try:
            print(f"unstall: {diagnose(profiler)}", file=sys.stderr)
        except Exception as error:  # noqa: BLE001
            # Under `-W error` the warning itself is raised.
            with suppress(Exception):
                warnings.warn(f"unstall: {error}", stacklevel=2)

    return on_trace_ready
