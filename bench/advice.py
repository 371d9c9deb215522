#!/usr/bin/env python3
"""Records the workloads of fixtures/workloads/advice, and times each and its twin with no profiler. It needs a GPU."""

import argparse
import fcntl
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent.parent / "fixtures/workloads/advice"
ENV = {key: os.environ[key] for key in ("PATH", "HOME", "LD_LIBRARY_PATH") if key in os.environ}
NVCC = "nvcc -O2 -g -lineinfo -std=c++17 -arch=native -lcuda -lcublas -lcufft -lnvrtc".split()
# NVIDIA's libraries that come as wheels with PyTorch, for the files that need them.
WHEELS = {"cuda_images": ("cudnn", "libcudnn.so.9"), "cuda_ranks": ("nccl", "libnccl.so.2")}
# NAME_or_WAY is a further twin of the workload NAME, which applies another way that its advice names.
OTHER_WAY = "_or_"
# For a workload, and for its twin.
SETTINGS: dict[str, list[dict[str, str]]] = {
    "cuda_spins.loaded_late_or_eager": [{}, {"CUDA_MODULE_LOADING": "EAGER"}],
    "cuda_streams.blocking_launches": [{"CUDA_LAUNCH_BLOCKING": "1"}, {}],
    "cuda_streams.one_connection": [{"CUDA_DEVICE_MAX_CONNECTIONS": "1"}, {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}],
    "cuda_streams.one_connection_or_in_turn": [{"CUDA_DEVICE_MAX_CONNECTIONS": "1"}] * 2,
    "cupy_arrays.plain_products": [{}, {"CUPY_TF32": "1"}],
    "jax_ranks.reduced_in_turn": [
        {"XLA_FLAGS": f"--xla_gpu_enable_latency_hiding_scheduler={value}"} for value in ("false", "true")
    ],
    "jax_steps.platform_allocator": [{"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, {}],
    "torch_waits.nearly_full": [{}, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}],
}
# `unstall run` does not record these cheap calls. nsys does, if asked for all.
CHEAP_CALLS = [f"cuda_calls.{what}_each_step" for what in ("attribute", "device", "limit")]
NSYS = "nsys profile -t cuda,nvtx -s none --cuda-trace-all-apis=true -o".split()
CACHES = ["TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"]
SIDE_BY_SIDE = 8


def every_workload() -> list[str]:
    pattern = re.compile(r"^(?:def|void) (\w+)\((?:fixed|_|bool fixed|bool)\)", re.MULTILINE)
    names = {path.stem: pattern.findall(path.read_text()) for path in sources()}
    return [f"{file}.{name}" for file in names for name in names[file]]


def sources() -> list[Path]:
    return sorted([*WORKLOADS.glob("*.py"), *WORKLOADS.glob("*.cu")])


def build(source: Path, folder: Path) -> subprocess.Popen[bytes]:
    flags = []
    if source.stem in WHEELS:
        wheel, library = WHEELS[source.stem]
        home = Path(sysconfig.get_path("purelib")) / "nvidia" / wheel
        flags = [f"-I{home}/include", f"-L{home}/lib", f"-l:{library}", f"-Xlinker=-rpath={home}/lib"]
    return subprocess.Popen([*NVCC, *flags, source, "-o", folder / source.stem])


def recording(workload: str) -> str:
    if workload in CHEAP_CALLS:
        return workload + ".nsys-rep"
    return workload + (".json" if workload.startswith("torch_profiled.") else ".unstall")


def recorder(unstall: Path, workload: str) -> list[str]:
    trace = recording(workload)
    return [*NSYS, trace] if workload in CHEAP_CALLS else [str(unstall), "run", "--trace", trace, "--"]


def start(workload: str, is_fixed: bool, prefix: list[str], folder: Path) -> subprocess.Popen[str]:
    """All set up side by side under a shared lock. Each then waits until it has the lock to itself."""
    file, name = (workload if is_fixed else workload.partition(OTHER_WAY)[0]).split(".")
    program = [f"./{file}"] if (folder / file).exists() else [sys.executable, f"{WORKLOADS}/{file}.py"]
    with open(folder / "turn", "a") as turn, open(folder / f"{workload}.log", "a") as log:
        fcntl.flock(turn, fcntl.LOCK_SH)
        env = ENV | dict.fromkeys(CACHES, tempfile.mkdtemp(dir=folder)) | SETTINGS.get(workload, [{}, {}])[is_fixed]
        env |= {"TURN": str(turn.fileno()), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if prefix and file == "torch_profiled":
            prefix, env = [], env | {"TORCH_PROFILE": recording(workload)}
        command = ["timeout", "300", *prefix, *program, name, *["fixed"] * is_fixed]
        keep = [turn.fileno()]
        return subprocess.Popen(
            command, cwd=folder, env=env, pass_fds=keep, stdout=subprocess.PIPE, stderr=log, text=True
        )


def figures(program: subprocess.Popen[str]) -> dict[str, float]:
    found = re.search(r'\{"step_ms.*\}', program.communicate()[0])
    return json.loads(found.group()) if found else {}


def predictions(unstall: Path, trace: Path) -> list[tuple[str, str, float | None]]:
    """The rule, the advice and the saving in percent, for each way of each warning."""
    said = subprocess.run([unstall, "analyze", trace, "--format", "json"], stdout=subprocess.PIPE, check=False)
    report = json.loads(said.stdout or "{}")
    replay = report.get("replay") or {}
    whole = replay.get("unprofiled_ns") or replay.get("recorded_ns")
    warnings = [finding for finding in report.get("findings", []) if finding["severity"] == "warning"]
    return [
        (finding["rule"], way["fix"], way["saving_ns"] and round(100 * way["saving_ns"] / whole, 1))
        for finding in warnings
        for way in [finding, *finding["alternatives"]]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unstall", type=Path)
    parser.add_argument("folder", type=Path, help="for the recordings and the logs")
    parser.add_argument("workloads", nargs="*", help="what their names begin with, as in torch_waits.polled")
    args = parser.parse_args()
    folder = args.folder.resolve()
    chosen = [name for head in args.workloads or [""] for name in every_workload() if name.startswith(head)]
    native = [path for path in sources() if path.suffix == ".cu" and any(path.stem in name for name in chosen)]
    for compiler in [build(path, folder) for path in native]:
        compiler.wait()
    for first in range(0, len(chosen), SIDE_BY_SIDE):
        wave = chosen[first : first + SIDE_BY_SIDE]
        recorded = {name: [(False, recorder(args.unstall.resolve(), name))] for name in wave if OTHER_WAY not in name}
        ways = {name: [(False, []), (True, []), *recorded.get(name, [])] for name in wave}
        programs = {name: [start(name, *way, folder) for way in ways[name]] for name in wave}
        for name, runs in programs.items():
            before, after, *_ = map(figures, runs)
            both = {key: [before.get(key), after.get(key)] for key in ("step_ms", "result")}
            advice = predictions(args.unstall.resolve(), folder / recording(name)) if name in recorded else []
            print(json.dumps({"name": name, "advice": advice} | both), flush=True)


if __name__ == "__main__":
    main()
