"""Runs long work for a streaming call, which tells its caller how far the work has come."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait

from shardfeed.errors import UnavailableError
from shardfeed_services.worker.index.writer import Report

_NEWS_SECONDS = 0.2


def with_news[Result, News](
    name: str, work: Callable[[Report], Result], news: Callable[[int, int], News]
) -> Generator[News, None, Result]:
    """Gives `news` of the units done and in all until `work` ends. Once it is closed, the work's next report raises."""
    result: Future[Result] = Future()
    abandoned = threading.Event()
    latest = (0, 0)

    def report(done: int, total: int) -> None:
        nonlocal latest
        latest = (done, total)
        if abandoned.is_set():
            raise UnavailableError(f"nobody is waiting for this {name} any more")

    def run() -> None:
        try:
            result.set_result(work(report))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    try:
        while not wait([result], _NEWS_SECONDS).done:
            yield news(*(max(int(each), 0) for each in latest))
    finally:
        abandoned.set()
    return result.result()
