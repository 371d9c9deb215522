#!/usr/bin/env python3
"""Time a full `unstall analyze --out` against `nsys analyze` and a bare read, and on the shapes that break readers."""

import argparse
import os
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

ACTIVITIES = ("RUNTIME", "KERNEL", "MEMCPY", "MEMSET", "SYNCHRONIZATION")
# What to generate, and the rows of the larger size.
SHAPES = {
    "NVTX ranges on five threads": (["healthy-nvtx", "--threads", "5"], 17_600_000),
    "1,000 streams": (["default-stream-barrier", "--streams", "1000"], 2_000_000),
    "100,000 kernel names": (["healthy-kernel-names"], 2_000_000),
    "a sync after every launch": (["excess-sync"], 3_000_000),
}


def once(command: list[str | Path]) -> tuple[float, float]:
    """The seconds, and the peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def in_turn(commands: list[list[str | Path]], runs: int) -> list[tuple[float, float]]:
    """Each command's median seconds and highest peak. They take turns, so that a busy minute slows them all."""
    rounds = [[once(command) for command in commands] for _ in range(runs)]
    return [(statistics.median(s for s, _ in own), max(mb for _, mb in own)) for own in zip(*rounds, strict=True)]


def measure(command: list[str | Path], runs: int) -> tuple[float, float]:
    return in_turn([command], runs)[0]


def repeat(source: Path, target: Path, times: int) -> None:
    """Write an export that holds the source's activity so many times, end to end."""
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as db, db:
        db.execute("PRAGMA journal_mode = OFF")
        length, ids = db.execute("SELECT max(end), max(correlationId) FROM CUPTI_ACTIVITY_KIND_RUNTIME").fetchone()
        shift = {"start": length, "end": length, "correlationId": ids}
        for table in ["NVTX_EVENTS", *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ACTIVITIES)]:
            if names := [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]:
                (last,) = db.execute(f"SELECT max(rowid) FROM {table}").fetchone()
                values = ", ".join(f"[{name}] + :copy * {shift[name]}" if name in shift else name for name in names)
                insert = f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= :last"
                db.executemany(insert, [{"copy": copy, "last": last} for copy in range(1, times)])
        db.execute("UPDATE ANALYSIS_DETAILS SET duration = duration + ?", ((times - 1) * length,))


def side_by_side(args: argparse.Namespace, folder: Path) -> None:
    bare_read = Path(args.unstall).parent / "examples" / "bare_read"
    repeat(args.export, folder / "tenfold.sqlite", 10)
    for export in (args.export, folder / "tenfold.sqlite"):
        commands = [[bare_read, export], [args.unstall, "analyze", export, "--out", folder / "out"]]
        if args.nsys:
            commands.append([args.nsys, "analyze", export])
        (bare, _), (ours, memory), *nsys = in_turn(commands, args.runs)
        line = f"{export.stat().st_size / 1e6:.0f} MB: bare read {bare:.2f} s; unstall {ours:.2f} s, {memory:.0f} MB"
        for theirs, their_memory in nsys:
            line += f"; nsys analyze {theirs:.1f} s, {their_memory:.0f} MB ({theirs / ours:.1f} times as long)"
        print(line, flush=True)


def generated(args: argparse.Namespace, folder: Path, scenario: list[str], rows: int) -> float:
    export = folder / "generated.sqlite"
    writing, writer_memory = once([args.unstall, "generate", *scenario, "--events", str(rows), "--out", export])
    seconds, memory = measure([args.unstall, "analyze", export, "--out", folder / "out"], args.runs)
    print(
        f"  {rows:,} rows, {export.stat().st_size / 1e6:.0f} MB: analysed in {seconds:.2f} s, {memory:.0f} MB;"
        f" generated at {rows / writing:,.0f} rows/s, {writer_memory:.0f} MB",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", help="the binary, built with `cargo build --release --bins --examples`")
    parser.add_argument("--export", type=Path, help="a plain export, which is also measured at ten times its size")
    parser.add_argument("--nsys", help="also time `nsys analyze` on those two")
    parser.add_argument("--shapes", action="store_true", help="generated shapes, each at two sizes")
    parser.add_argument("--huge", type=int, metavar="ROWS", help="one generated export of so many rows")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"small recording: {1000 * measure([args.unstall, 'demo', '--out', folder / 'out'], 9)[0]:.0f} ms")
        if args.export:
            side_by_side(args, folder)
        for shape, (scenario, rows) in SHAPES.items() if args.shapes else ():
            print(shape)
            small, large = (generated(args, folder, scenario, count) for count in (rows // 10, rows))
            print(f"  ten times the rows take {large / small:.1f} times as long")
        if args.huge:
            generated(args, folder, ["healthy-training"], args.huge)


if __name__ == "__main__":
    main()
