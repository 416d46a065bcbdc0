"""A supervised coordinator or worker: `python -m shardfeed_services.supervisor.child coordinator|worker NAME`.

It imports its own service alone, while its siblings import theirs. Then it reads its settings as a pickle from its
lifeline, and answers with a line of JSON on standard output: its addresses, or why it cannot start.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from shardfeed_services.runtime.cache_share import CacheShare
from shardfeed_services.runtime.imports import lasting_imports
from shardfeed_services.runtime.lifecycle import exit_within, one_line, start_logging, stop_on_signals
from shardfeed_services.runtime.lifeline import when_cut

_ORPHAN_SECONDS = 30.0


def main() -> None:
    role = sys.argv[1]
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a plugin prints is not an answer
    stop = stop_on_signals()
    answered = False

    def answer(**news: str) -> None:
        nonlocal answered
        answered = True
        print(json.dumps(news), file=answers)

    try:
        (_coordinator if role == "coordinator" else _worker)(answer, stop)
    except Exception as error:
        if answered:
            logging.exception("%s failed", role)
        else:
            answer(error=one_line(error))
        os._exit(1)
    os._exit(0)


def _await_settings(stop: threading.Event) -> Any:
    def end() -> None:
        stop.set()
        exit_within(_ORPHAN_SECONDS, 1)

    try:
        settings, log_level = pickle.load(sys.stdin.buffer)
    except EOFError:  # the cluster ended before it was ready
        os._exit(0)
    when_cut(end)
    start_logging(log_level)
    return settings


def _coordinator(answer: Callable[..., None], stop: threading.Event) -> None:
    with lasting_imports():
        from shardfeed_services.coordinator.server import run_coordinator

    run_coordinator(_await_settings(stop), lambda rpc, http: answer(address=rpc, http_address=http), stop)


def _worker(answer: Callable[..., None], stop: threading.Event) -> None:
    with lasting_imports():
        from shardfeed_services.runtime.numba_cache import ensure_numba_cache

        ensure_numba_cache()
        from shardfeed_services.worker.server import run_worker

    settings, python_path, cache_sharers = _await_settings(stop)
    sys.path[:] = python_path or sys.path
    with ExitStack() as stack:
        if cache_sharers:
            share = stack.enter_context(CacheShare(cache_sharers))
            settings = dataclasses.replace(settings, cache_bytes=share.room(), cache_room=share.room)
        run_worker(settings, lambda address: answer(address=address), stop)


if __name__ == "__main__":
    main()
