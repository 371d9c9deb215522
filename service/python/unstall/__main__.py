"""The `unstall` command."""

import os
import signal
import sys

from unstall import _native


def main() -> None:
    # The command deals with Ctrl-C itself, unless it was started with that ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main([sys.executable, os.path.abspath(__file__)], ["unstall", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
