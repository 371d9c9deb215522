"""terminal.py PRESSES COMMAND...: runs it on a terminal, and types each character once the file `readyN` appears."""

import os
import pty
import select
import signal
import sys

pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.execvp(sys.argv[2], sys.argv[2:])
typed = 0
while True:
    if typed < len(sys.argv[1]) and os.path.exists(f"ready{typed}"):
        typed += os.write(terminal, sys.argv[1][typed].encode())
    if select.select([terminal], [], [], 0.02)[0]:
        try:
            said = os.read(terminal, 4096)
        except OSError:
            break
        sys.stdout.buffer.write(said)
        if b"Another Ctrl-C" in said:
            open(f"ready{typed}", "w").close()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
