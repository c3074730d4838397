"""Ports on loopback for servers that cannot pick their own, or that start again on the same."""

import contextlib
import random
import socket

_tokens: list[socket.socket] = []


def free_port() -> int:
    """One that no other test is given, below those of replicas and of the kernel's clients."""
    while True:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            _tokens.append(socket.create_server(f"\0gpuherd-test/{port}", family=socket.AF_UNIX))
            return port
