"""The HTTP server that coordinator and worker both run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from shardfeed_services.runtime.listener import Listener, listen
from shardfeed_services.runtime.settings import Security


@contextmanager
def http_server(app: Any, host: str, port: int, security: Security) -> Iterator[Listener]:
    """Serves an ASGI application inside the block. The application checks the token, with `security.role`."""
    config = uvicorn.Config(
        app,
        ssl_certfile=security.tls_cert,
        ssl_keyfile=security.tls_key,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="off",
        loop="asyncio",
        ws="none",
        limit_concurrency=1024,
        timeout_graceful_shutdown=1,
    )
    config.load()  # here, so that a bad certificate is an error and not a dead thread
    server = uvicorn.Server(config)
    with listen(host, port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        bound = Listener(host, listener.getsockname()[1])
        thread.start()
        try:
            yield bound
        finally:
            server.should_exit = True
            thread.join(5)
