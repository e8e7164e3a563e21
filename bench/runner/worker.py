"""The worker process: executes the pickled calls on standard input sequentially.

It exits as soon as standard input closes, so it never outlives the driver, even after SIGKILL.
"""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, BinaryIO


def _read_requests(request_stream: BinaryIO, request_queue: queue.Queue[Any]) -> None:
    try:
        while True:
            request_queue.put(pickle.load(request_stream))
    finally:
        os._exit(0)


def _raise_open_file_limit() -> None:
    """Each memory-mapped shard holds a file descriptor."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        soft_limit = max(soft_limit, min(hard_limit, 10_000))
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _raise_open_file_limit()
    # Redirect standard output to standard error, so that libraries cannot corrupt the responses.
    response_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    request_queue: queue.Queue[bytes] = queue.Queue()
    threading.Thread(
        target=_read_requests, args=(sys.stdin.buffer, request_queue), daemon=True
    ).start()
    while True:
        request = request_queue.get()
        try:
            function, arguments = pickle.loads(request)
            response: tuple[Any, Any] = function(*arguments), None
        except Exception as error:
            # Send built-in types: unpickling a TensorFlow error would import it into the driver.
            failure = type(error).__name__, str(error), getattr(error, "errno", None)
            response = None, (*failure, traceback.format_exc())
        pickle.dump(response, response_stream)
        response_stream.flush()


if __name__ == "__main__":
    main()
