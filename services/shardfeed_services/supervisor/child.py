"""A supervised coordinator or worker: `python -m shardfeed_services.supervisor.child coordinator|worker NAME`.

It does its imports first, while its siblings do theirs. Then it reads its settings as a line of JSON from standard
input, and answers with a line on standard output: its addresses, or why it cannot start.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shardfeed_services.runtime.lifecycle import exit_within, one_line, start_logging, stop_on_signals

_ORPHAN_SECONDS = 30.0

Report = Callable[..., None]


def main() -> None:
    role = sys.argv[1]
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a plugin prints is not an answer
    stop = stop_on_signals()
    answered = False

    def report(**answer: str) -> None:
        nonlocal answered
        answered = True
        print(json.dumps(answer), file=answers)

    def watch_lifeline() -> None:
        while os.read(0, 1):
            pass
        stop.set()
        exit_within(_ORPHAN_SECONDS, 1)

    try:
        if role == "worker":
            from shardfeed_services.runtime.numba_cache import ensure_numba_cache

            ensure_numba_cache()
        importlib.import_module(f"shardfeed_services.{role}.server")
        if line := sys.stdin.readline():
            threading.Thread(target=watch_lifeline, name="lifeline", daemon=True).start()
            settings = json.loads(line)
            start_logging(settings.pop("log_level"))
            (_coordinator if role == "coordinator" else _worker)(settings, report, stop)
    except Exception as error:
        if answered:
            logging.exception("%s failed", role)
        else:
            report(error=one_line(error))
        os._exit(1)
    os._exit(0)


def _security(settings: dict[str, Any]) -> Any:
    from shardfeed_services.runtime.settings import Security

    given = settings.pop("security")
    return Security(**given | {name: Path(path) for name, path in given.items() if name.startswith("tls_") and path})


def _coordinator(settings: dict[str, Any], report: Report, stop: threading.Event) -> None:
    from shardfeed_services.coordinator.server import run_coordinator
    from shardfeed_services.runtime.settings import CoordinatorSettings

    if "split_ledger" in settings:
        settings["split_ledger"] = Path(settings["split_ledger"])
    run_coordinator(
        CoordinatorSettings(_security(settings), **settings),
        lambda address, http_address: report(address=address, http_address=http_address),
        stop,
    )


def _worker(settings: dict[str, Any], report: Report, stop: threading.Event) -> None:
    from shardfeed_services.runtime.cache_share import CacheShare
    from shardfeed_services.runtime.settings import WorkerSettings
    from shardfeed_services.worker.server import run_worker

    sys.path[:] = settings.pop("python_path", sys.path)
    settings.update(roots=[Path(root) for root in settings["roots"]], home=Path(settings["home"]))
    workers = settings.pop("workers_on_host")
    with ExitStack() as stack:
        if "cache_bytes" not in settings:
            share = stack.enter_context(CacheShare(workers))
            settings.update(cache_bytes=share.room(), cache_room=share.room)
        run_worker(WorkerSettings(_security(settings), **settings), lambda address: report(address=address), stop)


if __name__ == "__main__":
    main()
