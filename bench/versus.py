#!/usr/bin/env python3
"""Count the bundled H200 recordings on which unstall and `nsys analyze` raise a warning."""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

RECORDINGS = Path(__file__).resolve().parent.parent / "fixtures/recordings/h200"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall")
    parser.add_argument("nsys")
    args = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, case in json.loads((RECORDINGS / "expected.json").read_text()).items():
            is_hung = any(rule.startswith("hung") for rule in case.get("first", []))
            if not (is_hung or case.get("healthy") or "absent" in case or ".fixed" in name):
                continue
            kind, export = "hung" if is_hung else "healthy or fixed", Path(folder, f"{name}.sqlite")
            output("zstd", "-dq", RECORDINGS / f"{export.name}.zst", "-o", export)
            findings = json.loads(output(args.unstall, "analyze", export, "--format", "json"))["findings"]
            theirs = output(args.nsys, "analyze", export).replace(folder, "")
            counts[kind, "recordings"] += 1
            counts[kind, "unstall warns"] += any(finding["severity"] != "note" for finding in findings)
            counts[kind, "unstall reports a hang"] += any(finding["rule"].startswith("hung") for finding in findings)
            counts[kind, "nsys analyze suggests a change"] += "Suggestion" in theirs
            counts[kind, "nsys analyze reports a hang"] += bool(re.search(r"\b(hang|hung|deadlock)", theirs, re.I))
    for (kind, what), count in sorted(counts.items()):
        print(f"{kind}: {what}: {count}")


if __name__ == "__main__":
    main()
