"""How a service's process logs, is told to stop, and ends."""

from __future__ import annotations

import logging
import os
import signal
import threading

SCHEDULER_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
"""What a scheduler or a terminal may send to every process of a job."""


def start_logging(level: str) -> None:
    """Sends the log to standard error. Call it before gRPC is imported, which reads its own level once."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s")


def ignore_warning_signals() -> None:
    """A scheduler sends these to a whole job some time before its end, and the trainer needs batches until then."""
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and SIGINT set. A signal that the parent has this process ignore stays ignored."""
    ignore_warning_signals()
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # so that a second one ends the process at once
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stop.set, daemon=True).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
    return stop


def exit_within(seconds: float, status: int) -> None:
    """Ends the process by then, even if a thread is stuck in a read or a plugin."""
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()


def one_line(error: BaseException) -> str:
    """An error's message, for people."""
    return " ".join(str(error).split("\n")) or type(error).__name__
