"""The connection to the node's watcher. Each message is a line of JSON."""

import json
import os
import select
import socket
import struct
import time
from typing import Any


class Link:
    def __init__(self, name: str, patience: float) -> None:
        """Raises OSError if this user's watcher does not listen within `patience` seconds."""
        deadline = time.monotonic() + patience
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(None)  # The script may have set a default.
        while error := self.socket.connect_ex("\0" + name):
            if time.monotonic() > deadline:
                raise OSError(error, os.strerror(error))
            time.sleep(0.05)
        peer = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", peer)[1] != os.geteuid():
            raise PermissionError("another user listens in the watcher's place")
        self.poll = select.poll()
        self.poll.register(self.socket, select.POLLIN)

    def send(self, message: dict[str, Any]) -> None:
        # Lone surrogates, as in a file name that is not UTF-8, become question marks.
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        self.socket.sendall(line + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, seconds: float) -> list[Any]:
        """Waits for the watcher's messages. Raises EOFError if the watcher has gone."""
        if not self.poll.poll(1000 * seconds):
            return []
        if not (lines := self.socket.recv(65536)):
            raise EOFError
        return [json.loads(line) for line in lines.splitlines()]
