"""Reads from a coordinator's REST API, with the standard library alone and never through a proxy."""

from __future__ import annotations

import http.client
import json
import ssl
from contextlib import closing
from pathlib import Path
from typing import Any


def get(
    address: str, path: str, token: str, *, tls: bool = False, ca_file: Path | str | None = None
) -> tuple[int, Any]:
    """The status and the JSON body of GET `path` at host:port `address`. OSError if there is no such answer."""
    connection = http.client.HTTPConnection(address, timeout=10)
    if tls:
        context = ssl.create_default_context(cafile=ca_file)
        connection = http.client.HTTPSConnection(address, timeout=10, context=context)
    with closing(connection):
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, json.load(response)
        except (http.client.HTTPException, json.JSONDecodeError, UnicodeDecodeError):
            raise OSError("what answered is not a coordinator's HTTP port") from None
