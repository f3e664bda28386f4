"""Start runners. Importing NumPy takes longer than marking, so on Linux a server does it once, and forks."""

import atexit
import importlib
import os
import site
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

from marking import runner

CAN_FORK = sys.platform == "linux"  # macOS can, but its system libraries do not always survive it
# All that a runner gets of our environment: what Python needs to start, and to spell paths as we do.
INHERITED = ["LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUTF8"]
INHERITED += ["PATH", "SYSTEMROOT"] if sys.platform == "win32" else []


class Child(Protocol):
    """A runner, which leads a process group of its own where the system has them."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self) -> int: ...


def spawn() -> Child:
    if CAN_FORK:
        return Forked()
    return _python("runner", "main", stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _python(module: str, function: str, **streams: Any) -> "subprocess.Popen[bytes]":
    # The folder that holds `marking` may hold the solutions too, so it leaves the path at once.
    code = f"import sys; sys.path.insert(0, sys.argv.pop()); from marking.{module} import {function}; "
    code += f"del sys.path[0]; {function}()"
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    places = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUSERBASE": site.getuserbase()}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, Path(__file__).resolve().parents[1]],
        env=inherited | places | runner.SETTINGS,
        start_new_session=True,
        **streams,
    )


class Server:
    """It has one child at a time, and never runs an answer itself."""

    def __init__(self) -> None:
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = _python("spawning", "serve", stdin=theirs, stdout=subprocess.DEVNULL)
        atexit.register(self.close)

    def close(self) -> None:
        self.line.close()
        self.process.kill()
        self.process.wait()


_idle: list[Server] = []


class Forked:
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def __init__(self) -> None:
        try:
            self._server = _idle.pop()
        except IndexError:
            self._server = Server()
        requests, replies = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(requests[1], "wb"), os.fdopen(replies[0], "rb")
        socket.send_fds(self._server.line, [b"fork"], [requests[0], replies[1]])
        os.close(requests[0])
        os.close(replies[1])
        if not (pid := self._server.line.recv(32)):
            raise OSError("the process that starts the checks has ended")
        self.pid = int(pid)
        self._status: int | None = None

    def wait(self) -> int:
        if self._status is None:
            status = self._server.line.recv(32)
            self._status = int(status or 1)
            if status:  # otherwise the server is gone too
                _idle.append(self._server)
        return self._status


def serve() -> None:
    with suppress(Exception):  # slow to import as well. If it cannot be, `confine` will say so
        importlib.import_module("landlock")
        importlib.import_module("pyseccomp")
    line = socket.socket(fileno=0)
    while pipes := socket.recv_fds(line, 32, 2)[1]:
        if (pid := os.fork()) == 0:
            line.detach()
            os.setsid()
            for stream, pipe in enumerate(pipes):
                os.dup2(pipe, stream)
                os.close(pipe)
            runner.main()
        for pipe in pipes:
            os.close(pipe)
        line.send(b"%d" % pid)
        line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
