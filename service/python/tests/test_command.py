import json
import subprocess
import urllib.request
from importlib.resources import files

import unstall


def test_it_has_the_binarys_statuses_and_the_recorder(recording, command):
    assert command("--version").stdout == f"unstall {unstall.__version__}\n"
    assert command("analyze", recording("free_in_loop"), "--fail-on", "warning").returncode == 1
    check = 'head -c 4 "$CUDA_INJECTION64_PATH" | tail -c 3; exit 3'
    ran = command("run", "--", "sh", "-c", check)
    assert (ran.returncode, ran.stdout) == (3, "ELF")


def test_its_server_starts_workers(recording, program, tmp_path):
    serve = [program, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stderr.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = direct.open(f"{address}/api/traces?wait=true", recording("free_in_loop").read_bytes())
            assert json.load(answer)["verdict_status"] == "slow"
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_wheel_ships_the_skill(command):
    assert files("unstall").joinpath("SKILL.md").read_text() == command("skill").stdout
