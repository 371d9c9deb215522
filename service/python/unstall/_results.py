"""What the functions return. Times are nanoseconds, and `json` has all that the command line's JSON has."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, Literal

from unstall._native import Analysis, Table

Status = Literal["hung", "failed", "cannot-tell", "slow", "host-bound", "healthy"]
TABLES = ("calls", "work", "ranges", "steps", "gaps", "account", "findings")


@dataclass(frozen=True)
class Site:
    """Where in the program. `label` is the most exact of the others."""

    label: str
    source: str | None
    function: str | None
    text: str | None
    stack: list[str]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning", "note"]
    title: str
    site: Site
    count: int
    saving_ns: int | None
    evidence: list[str]
    fix: str
    assumes: list[str]
    id: str


@dataclass(frozen=True)
class Thread:
    """Where a thread stood when its program hung. `own` has the user's frames of `stack`; both begin innermost."""

    pid: int
    tid: int
    name: str
    state: str
    stack: list[str]
    own: list[str]
    moves: bool


def _finding(found: dict[str, Any]) -> Finding:
    site = Site(**{field.name: found["site"][field.name] for field in fields(Site)})
    return Finding(site=site, **{field.name: found[field.name] for field in fields(Finding) if field.name != "site"})


class _Result:
    """It prints as the command line's text, and a notebook shows its page."""

    def __init__(self, forms: tuple[str, str, str]) -> None:
        self.json: dict[str, Any] = json.loads(forms[0])
        self._text = forms[1].rstrip()
        self.markdown = forms[2]

    def __repr__(self) -> str:
        return self._text


def _framed(page: str, height: int) -> str:
    """The sandbox keeps the page's script and style from the notebook's."""
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    return f'<iframe title="unstall" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


class _Tables(Mapping[str, Table]):
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def __getitem__(self, name: str) -> Table:
        if name not in TABLES:
            raise KeyError(f"{name!r} is none of {', '.join(TABLES)}")
        return self._analysis.query(f"SELECT * FROM {name}")

    def __iter__(self) -> Iterator[str]:
        return iter(TABLES)

    def __len__(self) -> int:
        return len(TABLES)

    def __repr__(self) -> str:
        return f"<tables {', '.join(TABLES)}>"


class Report(_Result):
    """One trace, analysed. It keeps the trace in memory for its tables."""

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis.forms())
        self._analysis = analysis
        self.status: Status = self.json["verdict"]["status"]
        self.verdict: str = self.json["verdict"]["text"]
        self.findings = [_finding(found) for found in self.json["findings"]]
        self.threads = [Thread(**thread) for thread in self.json["threads"]]
        self.tables: Mapping[str, Table] = _Tables(analysis)

    @property
    def account(self) -> Table:
        """Every nanosecond of the window, with its step, its cause, its place and the rule that claims it."""
        return self.tables["account"]

    def query(self, sql: str) -> Table:
        """Run SQL on the tables."""
        return self._analysis.query(sql)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write report.json, report.html and report.png."""
        self._analysis.save(folder)

    def _repr_html_(self) -> str:
        return _framed(self._analysis.page(), 800)


class Diff(_Result):
    """Two runs, compared. `gain_ns` is of the window, and None if the runs cannot be timed against each other."""

    def __init__(self, forms: tuple[str, str, str], page: str) -> None:
        super().__init__(forms)
        self._page = page
        self.gain_ns: int | None = self.json["measured_gain_ns"]
        self.is_noise: bool = self.json["is_noise"]

    def _repr_html_(self) -> str:
        return _framed(self._page, 480)
