#!/usr/bin/env python3
"""What recording costs a PyTorch step: with no profiler, under `unstall run`, and under nsys. It needs a GPU."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

PROGRAM = [sys.executable, str(Path(__file__).resolve().parent.parent / "fixtures/workloads/recorder_cost.py")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", type=Path)
    parser.add_argument("nsys", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="each runs all three in turn; medians are printed")
    args = parser.parse_args()
    tools = {
        "no profiler": [],
        "unstall run": [args.unstall.resolve(), "run", "--"],
        "nsys, without stacks": [args.nsys.resolve(), "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none"],
    }
    env = {key: os.environ[key] for key in ("PATH", "HOME", "LD_LIBRARY_PATH") if key in os.environ}
    steps: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        for tool, prefix in tools.items():
            with tempfile.TemporaryDirectory() as folder:
                output = subprocess.run([*prefix, *PROGRAM], cwd=folder, env=env, capture_output=True, text=True).stdout
            times = re.findall(r"(\w+_bound)=(\d+)", output)
            if not times:
                sys.exit(f"the program did not finish with {tool}")
            for loop, nanoseconds in times:
                steps[loop][tool].append(int(nanoseconds))
    for loop, by_tool in steps.items():
        plain = statistics.median(by_tool["no profiler"])
        for tool, runs in by_tool.items():
            usual, spread = statistics.median(runs), f"{min(runs) / 1e6:.2f} to {max(runs) / 1e6:.2f}"
            print(f"{loop}: {tool}: {usual / 1e6:.2f} ms a step ({spread}), {usual / plain - 1:+.1%}")


if __name__ == "__main__":
    main()
