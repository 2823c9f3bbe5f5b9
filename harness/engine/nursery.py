"""A process that loads torch once and forks a child for each subject.

A subject that hangs or crashes is then replaced in milliseconds. `multiprocessing`'s fork server would do
the same, but it runs the user's `__main__` again in each child and needs a socket path in the temporary
folder, which fails when that path is long.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from .child import serve


def _supervise(channel: int, log: int) -> None:
    """Run one child and report how it ended. Only a parent can learn that."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection = Connection(channel)
    if (child := os.fork()) == 0:
        os.dup2(log, 1)
        os.dup2(log, 2)
        serve(connection)
        return
    with suppress(OSError):
        connection.send(("ended", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))


def main(orders: socket.socket) -> None:
    torch.set_num_threads(1)
    gc.freeze()  # Spares every child from scanning, and so copying, torch's objects.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(orders, 1, 2)[1]:
        if os.fork() == 0:
            try:
                orders.close()
                _supervise(*descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
    # The owner is gone, however it went. This process leads a group that holds every child, hung or not.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
