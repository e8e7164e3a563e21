"""The container's entry point: runs `bench`, and raises SIGINT at EOF on standard input."""

import os
import signal
import threading

from bench.cli import main


def _interrupt_on_stdin_eof() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_interrupt_on_stdin_eof, daemon=True).start()
    main(prog_name="bench")
