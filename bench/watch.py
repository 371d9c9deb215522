#!/usr/bin/env python3
"""Watch a program that launches without end, against the stand-in for CUPTI, and print memory and disk as it goes."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

MOCK = Path(__file__).resolve().parent.parent / "service/tests/mock/cupti.c"
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
void cuInit(), cudaLaunchKernel(char*), cudaDeviceSynchronize();
int main(int count, char** words) {
  char names[100][8];
  for (int at = 0; at < 100; at++) sprintf(names[at], "k%d", at);
  cuInit();
  for (long launch = 1, all = atol(words[1]); launch <= all; launch++) {
    cudaLaunchKernel(names[launch % 100]);
    if (launch % 100 == 0) cudaDeviceSynchronize();
    if (launch % (all / 10) == 0) printf("%ld\\n", launch), fflush(stdout);
  }
}
"""


def memory(pid: int) -> float:
    """The most that it has held, in MB."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", type=Path)
    parser.add_argument("--launches", type=int, default=100_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), time.monotonic()
        (folder / "loop.c").write_text(PROGRAM)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", MOCK, "-o", "libcupti.so.13"], cwd=folder, check=True)
        subprocess.run(["cc", "-O2", "loop.c", "./libcupti.so.13", "-o", "loop"], cwd=folder, check=True)
        program = ["sh", "-c", f"echo $$; exec ./loop {args.launches * 10 // 9}"]
        command = [args.unstall.resolve(), "watch", "--out", "out", "--", *program]
        with subprocess.Popen(command, cwd=folder, env=os.environ | {"TMPDIR": name}, stdout=subprocess.PIPE) as watch:
            assert watch.stdout
            pid = int(watch.stdout.readline())
            print("| Launches | Seconds | Steps seen | Watcher, MB | Program, MB | Disk, MB |")
            print("|--:|--:|--:|--:|--:|--:|")
            for _ in range(9):
                launches = int(watch.stdout.readline())
                disk = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
                steps = json.loads((folder / "out/status.json").read_text())["steps"]
                figures = [launches, time.monotonic() - began, steps, memory(watch.pid), memory(pid), disk]
                print("| " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |", flush=True)
            watch.stdout.read()


if __name__ == "__main__":
    main()
