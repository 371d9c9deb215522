"""The `unstall` command."""

import os
import signal
import sys

from unstall import _native


def main() -> None:
    # The command deals with Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main([sys.executable, os.path.abspath(__file__)], ["unstall", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
