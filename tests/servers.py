"""Helpers for test servers on the loopback interface."""

import socket
import time
from contextlib import suppress

import psutil


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_process_tree(process):
    with suppress(psutil.Error):
        for member_process in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.Error):
                member_process.kill()
    process.wait()


def wait_for_port(port):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"no server accepted a connection on port {port} within 60 s")
