"""A process that runs functions on request, and is replaced when one crashes it or hangs."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from isaac_py.core.errors import CompileError, DeviceError

_START_TIMEOUT_S = 120.0


class WorkerError(Exception):
    """The request crashed the worker, hung, or met a driver or compiler error."""


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _serve(connection: Connection, niceness: int) -> None:
    if hasattr(os, "nice"):
        os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection.send((None, None))
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        reply: tuple[Any, Exception | None]
        try:
            reply = function(*arguments), None
        except Exception as error:
            reply = None, error
        connection.send(reply)


class Worker:
    def __init__(self, niceness: int = 0) -> None:
        self._niceness = niceness
        self._running: tuple[Any, Any] | None = None

    def call[ResultT](
        self, timeout_s: float, function: Callable[..., ResultT], *arguments: Any
    ) -> ResultT:
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._niceness), daemon=True)
            process.start()
            theirs.close()
            self._running = process, ours
            self._exchange(ours, None, _START_TIMEOUT_S)
        result: ResultT = self._exchange(self._running[1], (function, arguments), timeout_s)
        return result

    def _exchange(self, connection: Connection, request: Any, timeout_s: float) -> Any:
        try:
            if request:
                connection.send(request)
            if not connection.poll(timeout_s):
                self.stop()
                raise WorkerError(f"no answer in {timeout_s:.0f} s")
            result, error = connection.recv()
        except (EOFError, OSError):
            self.stop()
            raise WorkerError("the worker crashed") from None
        if isinstance(error, DeviceError):
            if not isinstance(error, CompileError):
                self.stop()  # a fault ruins the whole context
            raise WorkerError(str(error))
        if error:
            raise error
        return result

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()
