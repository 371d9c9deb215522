#!/usr/bin/env python3
"""What `unstall run` and `unstall watch` cost a step, and how well `run` takes that out. It needs a GPU and nvcc."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent.parent / "fixtures/workloads"
NATIVE = ["launches", "syncs"]
LOOPS = [*NATIVE, "cupy", "jax", "mlp", "transformer", "inference", "large_mlp"]
ENV = {key: os.environ[key] for key in ("PATH", "HOME", "LD_LIBRARY_PATH") if key in os.environ}


def steps_of(commands: list[list[str]], folder: Path) -> list[int]:
    """They start side by side, and run one at a time."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    programs = [subprocess.Popen(command, cwd=folder, env=ENV, **pipes) for command in commands]  # type: ignore[call-overload]
    for program in programs:
        program.stdout.readline()
    return [int(program.communicate(b"\n")[0].split(b"step_ns=")[1].split()[0]) for program in programs]


def measure(name: str, unstall: str, rounds: int, folder: Path) -> str:
    program = ["./recorder_cost", name] if name in NATIVE else [sys.executable, f"{WORKLOADS}/recorder_cost.py", name]
    traces = [f"{name}.{number}.unstall" for number in range(rounds)]
    tools = [
        [[], [unstall, "run", "--trace", trace, "--"], [unstall, "watch", "--out", f"{trace}.out", "--"]]
        for trace in traces
    ]
    times = steps_of([[*prefix, *program] for prefixes in tools for prefix in prefixes], folder)
    print(name, times, file=sys.stderr)
    estimates = []
    for trace, step in zip(traces, times[1::3], strict=True):
        report = subprocess.check_output([unstall, "analyze", trace, "--format", "json"], cwd=folder)
        replay = json.loads(report)["replay"]
        estimates.append(step * replay["unprofiled_ns"] / replay["recorded_ns"])
    plain = statistics.median(times[::3])
    changes = [statistics.median(runs) / plain - 1 for runs in (times[1::3], times[2::3], estimates)]
    return f"| `{name}` | {plain / 1e6:.2f} | " + " | ".join(f"{change:+.1%}" for change in changes) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", type=Path)
    parser.add_argument("loops", nargs="*", default=LOOPS)
    parser.add_argument("--rounds", type=int, default=5, help="each runs all three in turn; medians are printed")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        source = WORKLOADS / "recorder_cost.cu"
        subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", folder / "recorder_cost"], check=True)
        print("| Loop | Step with no profiler, ms | `run` | `watch` | Error of `unprofiled_ns` |")
        print("|---|--:|--:|--:|--:|")
        for name in args.loops:
            print(measure(name, str(args.unstall.resolve()), args.rounds, folder), flush=True)


if __name__ == "__main__":
    main()
