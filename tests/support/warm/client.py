"""`client.py ADDRESS ARGUMENT…`: have the server run `python ARGUMENT…`, and end as that process ends."""

import json
import os
import signal
import socket
import sys


def main(address, arguments):
    if arguments[:2] == ["-m", "submitit.local._local"]:  # a job is named after this process's number
        os.execv(sys.executable, [sys.executable, *arguments])
    request = {
        "arguments": arguments,
        "client": os.getpid(),
        "folder": os.getcwd(),  # noqa: PTH109, since pathlib is slow to import
        "environment": dict(os.environ),
        # Ctrl-C goes to the whole group, which the forked process joins. Other signals are handed on.
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])),
    }
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"\n"], [0, 1, 2])
    connection.sendall(json.dumps(request).encode() + b"\n")
    answers = connection.makefile()
    process = int(answers.readline())
    handed_on = (signal.SIGTERM, signal.SIGUSR2)
    for number in handed_on:
        signal.signal(number, lambda number, _: hand_on(process, number))
    status = int(answers.readline())
    if status < 0:
        for number in handed_on:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def hand_on(process, number):
    if os.access(f"/proc/{process}", os.F_OK):
        os.kill(process, number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
