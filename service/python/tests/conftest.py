import subprocess
import sys
from pathlib import Path

import pytest

RECORDINGS = Path(__file__).parents[3] / "fixtures/recordings"


@pytest.fixture
def recording():
    return lambda name: RECORDINGS / (f"{name}.zst" if "/" in name else f"h200/{name}.sqlite.zst")


@pytest.fixture
def program():
    """The command that the wheel installs."""
    return Path(sys.executable).with_name("unstall")


@pytest.fixture
def command(program):
    return lambda *args: subprocess.run([program, *map(str, args)], capture_output=True, text=True)
