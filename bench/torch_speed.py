#!/usr/bin/env python3
"""Time a full `unstall analyze --out` against HolisticTraceAnalysis, on a PyTorch profiler trace made long."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from speed import measure

Event = dict[str, Any]

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures/recordings/torch/train.syncs.pt.trace.json.zst"
IDS = ("correlation", "External id", "Sequence number", "Ev Idx", "wait_on_cuda_event_record_corr_id")
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""


def shifted(event: Event, copy: int, length: float) -> Event:
    ids = copy * 1_000_000
    args = {key: value + ids if key in IDS and value > 0 else value for key, value in event.get("args", {}).items()}
    moved = event | {"ts": round(event["ts"] + copy * length, 3), "args": args}
    if event["name"].startswith("ProfilerStep#"):
        moved["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + 100 * copy}"
    return moved | {"id": event["id"] + ids} if "id" in event else moved


def repeat(trace: Event, target: Path, times: int) -> None:
    """Write a trace that holds the source's events so many times, end to end."""
    timed = [event for event in trace["traceEvents"] if event["ph"] in "Xsf" and event["cat"] != "Trace"]
    length = max(event["ts"] + event.get("dur", 0) for event in timed) - min(event["ts"] for event in timed) + 10
    facts = {key: value for key, value in trace.items() if key != "traceEvents"} | {"distributedInfo": {"rank": 0}}
    with target.open("w") as out:
        out.write(f'{json.dumps(facts)[:-1]}, "traceEvents": [\n')
        for copy in range(times):
            out.writelines(f"{json.dumps(shifted(event, copy, length))},\n" for event in timed)
        out.write(",\n".join(json.dumps(event) for event in trace["traceEvents"] if event["ph"] == "M") + "\n]}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", help="the binary")
    parser.add_argument("--hta", metavar="PYTHON", help="a Python that has HolisticTraceAnalysis")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    trace = json.loads(subprocess.run(["zstd", "-dc", FIXTURE], check=True, capture_output=True).stdout)
    for times in (3, 30):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
            path = Path(folder, "rank0.json")
            repeat(trace, path, times)
            ours, memory = measure([args.unstall, "analyze", path, "--out", out], args.runs)
            line = f"{path.stat().st_size / 1e6:.0f} MB: unstall {ours:.2f} s, {memory:.0f} MB"
            if args.hta:
                theirs, their_memory = measure([args.hta, "-c", HTA, folder], 1)
                line += f"; HTA {theirs:.1f} s, {their_memory:.0f} MB ({theirs / ours:.1f} times as long)"
            print(line, flush=True)


if __name__ == "__main__":
    main()
