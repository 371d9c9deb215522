#!/usr/bin/env python3
"""Time `unstall merge` on a job of many ranks, each with many collectives. Rank 7 is late in every step."""

import argparse
import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

STEP, TRANSFER, LATE = 4_000_000, 500_000, 1_000_000


def scaled(ledger: dict[str, Any], rank: int, ends: list[int]) -> dict[str, Any]:
    """A saved rank's ledger with other collectives, another clock, and three fixes."""
    noise, clock = random.Random(rank), rank * 1_000_003
    lengths = [TRANSFER + (0 if rank == 7 else LATE + noise.randrange(50_000)) for _ in ends]
    shifts = [[row, row] for row in range(len(ends))]
    fix = {"rule": "scalar-readback", "title": "", "advice": "", "is_host_work": False, "shifts": shifts}
    return ledger | {
        "rank": rank,
        "window": [clock, clock + ends[-1]],
        "steps": len(ends),
        "kind": [0] * len(ends),
        "start": [clock + end - length + noise.randrange(2000) for end, length in zip(ends, lengths, strict=True)],
        "length": lengths,
        "worked": [row * STEP // 2 for row in range(len(ends))],
        "fixes": [fix | {"site": site} for site in "abc"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall")
    parser.add_argument("--ranks", type=int, default=1000)
    parser.add_argument("--collectives", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for command in (
            ["generate", "healthy-training", "--ranks", "2", "--out", f"{folder}/traces"],
            ["analyze", f"{folder}/traces", "--out", f"{folder}/small"],
        ):
            subprocess.run([args.unstall, *command], check=True, capture_output=True)
        model = next(folder.glob("small/*/report.json"))
        report, saved = (json.loads(model.with_name(file).read_text()) for file in ("report.json", "collectives.json"))
        ends = [(row + 1) * STEP + random.randrange(300_000) for row in range(args.collectives)]
        for rank in range(args.ranks):
            own = folder / f"job/rank{rank}"
            own.mkdir(parents=True)
            report["trace"] |= {"rank": rank, "name": own.name}
            (own / "report.json").write_text(json.dumps(report))
            ledgers = saved | {"processes": [scaled(saved["processes"][0], rank, ends)]}
            (own / "collectives.json").write_text(json.dumps(ledgers))
        began = time.perf_counter()
        done = subprocess.run([args.unstall, "merge", folder / "job"], check=True, capture_output=True, text=True)
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(done.stdout.splitlines()[0])
    print(f"{args.ranks} ranks of {args.collectives} collectives: {seconds:.1f} s, {peak * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
