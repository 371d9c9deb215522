"""Analysing and comparing traces. Keywords are the command line's flags."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from unstall import _native
from unstall._results import Diff, Report


def _flags(ignore: Iterable[str], **given: object) -> list[str]:
    rules = [ignore] if isinstance(ignore, str) else ignore
    pairs = [*given.items(), *(("ignore", rule) for rule in rules)]
    flags = (
        (f"--{name.replace('_', '-')}", value) for name, value in pairs if value is not None and value is not False
    )
    return [flag if value is True else f"{flag}={value}" for flag, value in flags]


def analyze(
    trace: str | os.PathLike[str],
    *,
    steps: str | int | None = None,
    nvtx: str | None = None,
    start: str | None = None,
    end: str | None = None,
    whole: bool = False,
    ignore: Iterable[str] = (),
    accept: str | os.PathLike[str] | None = None,
    max_memory: str | int | None = None,
    name: str | None = None,
) -> Report:
    """Diagnose a trace of torch.profiler, Nsight Systems or `unstall run`, or a GPU core dump.

    The steady steps of its loop are judged, unless you give `steps` ("10..20"), a range's name in `nvtx`, times in
    `start` and `end` ("1.5s"), or `whole`. Bad input raises `unstall.Error`.
    """
    window = {"steps": steps, "nvtx": nvtx, "from": start, "to": end, "whole": whole}
    flags = _flags(ignore, accept=accept, max_memory=max_memory, name=name, **window)
    return Report(_native.Analysis([*flags, "--", os.fspath(trace)]))


def diff(
    before: str | os.PathLike[str] | Report,
    after: str | os.PathLike[str] | Report,
    *,
    steps: str | int | None = None,
    nvtx: str | None = None,
    whole: bool = False,
    ignore: Iterable[str] = (),
) -> Diff:
    """Say how a run's time changed, and why. Each side is a trace, a saved report or a `Report`."""
    with tempfile.TemporaryDirectory() as folder:

        def path(side: str | os.PathLike[str] | Report, name: str) -> str:
            if isinstance(side, Report):
                Path(folder, name).write_text(json.dumps(side.json))
                return os.path.join(folder, name)
            return os.fspath(side)

        flags = _flags(ignore, steps=steps, nvtx=nvtx, whole=whole)
        return Diff(*_native.compare([*flags, "--", path(before, "before"), path(after, "after")]))
