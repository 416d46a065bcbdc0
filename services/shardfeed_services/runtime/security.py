"""Tokens: where a server's comes from, what each may do, and when a server refuses to start."""

from __future__ import annotations

import dataclasses
import hmac
import os
import secrets
import tempfile
from collections.abc import Sequence
from typing import Literal

from shardfeed.cluster.connection import Connection, check_token, is_loopback
from shardfeed.cluster.home import token_file
from shardfeed_services.runtime.settings import Security

Role = Literal["admin", "reader"]


def resolve(security: Security, host: str) -> Security:
    """The settings that a server on `host` runs with, always with a token. ValueError if they are not safe there."""
    if (security.tls_cert is None) != (security.tls_key is None):
        raise ValueError("TLS needs both --tls-cert and --tls-key, but only one was given")
    if security.tls_cert and security.plaintext:
        raise ValueError("--plaintext and --tls-cert exclude each other; give one of them")
    if not is_loopback(host):
        if not security.token:
            raise ValueError(f"listening on {host} needs a token of your own; set SHARDFEED_TOKEN or give --token-file")
        if not security.tls_cert and not security.plaintext:
            raise ValueError(
                f"listening on {host} would send the token and the data unencrypted; "
                "give --tls-cert and --tls-key, or --plaintext on a network that you trust"
            )
    token = security.token or _generated_token()
    check_token(token)
    check_token(security.read_token, "read-only token")
    if token == security.read_token:
        raise ValueError("the read-only token equals the admin token, so it could do everything; choose another")
    return dataclasses.replace(security, token=token)


def role(security: Security, authorization: str | bytes | None) -> Role | None:
    """What the bearer of this `Authorization` header may do, or None for a stranger."""
    header = authorization.encode(errors="replace") if isinstance(authorization, str) else authorization or b""
    scheme, _, offered = header.partition(b" ")
    if scheme.lower() != b"bearer":
        return None
    if security.token and hmac.compare_digest(offered, security.token.encode()):
        return "admin"
    if security.read_token and hmac.compare_digest(offered, security.read_token.encode()):
        return "reader"
    return None


def connect(security: Security, coordinators: Sequence[str], patient: bool = True) -> Connection:
    """How a service calls the others. A cluster uses TLS everywhere or nowhere."""
    ca = security.tls_ca.read_bytes() if security.tls_ca else b"" if security.tls_cert else None
    return Connection(coordinators, security.token, ca, patient)


def _generated_token() -> str:
    """This user's token. Servers that start at the same moment agree on it, and no reader sees half of it."""
    from filelock import FileLock  # here, so that commands start quickly

    path = token_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=10):
        if not path.exists() or not path.read_text().strip():
            descriptor, draft = tempfile.mkstemp(dir=path.parent)
            with open(descriptor, "w") as file:
                file.write(secrets.token_hex(24) + "\n")
            os.replace(draft, path)
        path.chmod(0o600)
        return path.read_text().strip()
