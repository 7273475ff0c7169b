"""Keeps a framework from falling back to its cloud."""

import os
import sys


def allow_only_loopback():
    def check(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
            raise PermissionError(f"a framework tried to reach {arguments[0]}")

    os.environ["no_proxy"] = "*"
    sys.addaudithook(check)
