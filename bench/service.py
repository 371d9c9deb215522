#!/usr/bin/env python3
"""Load a server on loopback: 32 clients upload 500 distinct traces, and then one uploads a gigabyte."""

import argparse
import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

CLIENTS, TRACES, MEGABYTES = 32, 500, 1000


def ask(address: str, method: str, path: str, body: bytes | Iterable[bytes] | None = None) -> tuple[int, Any]:
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request(method, path, body)
        answer = connection.getresponse()
        return answer.status, json.load(answer)


def many_uploads(address: str, traces: list[Path]) -> None:
    start, latencies = time.perf_counter(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        uploads = [pool.submit(ask, address, "POST", "/api/traces?wait=true", path.read_bytes()) for path in traces]
        while not all(upload.done() for upload in uploads):
            asked = time.perf_counter()
            ask(address, "GET", "/healthz")
            latencies.append(1000 * (time.perf_counter() - asked))
            time.sleep(0.01)
    seconds = time.perf_counter() - start
    ids = {record["id"] for status, record in (upload.result() for upload in uploads) if status == 200}
    whole = sum(ask(address, "GET", f"/api/traces/{each}/report.json")[0] == 200 for each in ids)
    p99 = sorted(latencies)[len(latencies) * 99 // 100]
    print(f"{whole} of {len(traces)} traces have a report after {seconds:.0f} s")
    print(f"/healthz meanwhile: p99 {p99:.1f} ms, worst {max(latencies):.0f} ms, of {len(latencies)} requests")


def large_upload(address: str, pid: int) -> None:
    status, _ = ask(address, "POST", "/api/traces", (bytes(1_000_000) for _ in range(MEGABYTES)))
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    print(f"an upload of {MEGABYTES} MB got {status}; the server's peak memory was {int(peak) / 1000:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", help="the binary")
    unstall = parser.parse_args().unstall
    with tempfile.TemporaryDirectory() as folder:
        traces = [Path(folder, f"{seed}.sqlite") for seed in range(TRACES)]
        for path in traces:
            command = [unstall, "generate", "allocator-sync", "--seed", path.stem, "--out", path]
            subprocess.run(command, check=True, capture_output=True)
        command = [unstall, "serve", "--listen", "127.0.0.1:0", "--data", Path(folder, "data")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                address = server.stderr.readline().split("http://")[1].strip()
                many_uploads(address, traces)
                large_upload(address, server.pid)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
