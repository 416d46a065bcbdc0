"""Where tokens come from, and when a server refuses to start."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shardfeed_services.runtime.security import resolve, role
from shardfeed_services.runtime.settings import CoordinatorSettings, Security, WorkerSettings

TLS = {"tls_cert": Path("cert.pem"), "tls_key": Path("key.pem")}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_servers_that_start_together_generate_one_private_token(home):
    with ThreadPoolExecutor(8) as pool:
        (token,) = set(pool.map(lambda _: resolve(Security(), "127.0.0.1").token, range(8)))
    assert len(token) >= 32
    assert (home / "token").read_text().strip() == token
    assert (home / "token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("protection", [{"plaintext": True}, TLS])
def test_a_configured_token_is_used_and_not_stored(home, protection):
    assert resolve(Security("mine", **protection), "0.0.0.0").token == "mine"
    assert not home.exists()


@pytest.mark.parametrize(
    ("security", "host", "advice"),
    [
        (Security(plaintext=True), "0.0.0.0", "SHARDFEED_TOKEN"),
        (Security(**TLS), "::", "SHARDFEED_TOKEN"),
        (Security("mine"), "0.0.0.0", "--plaintext"),
        (Security("mine"), "", "--plaintext"),
        (Security("mine", tls_cert=Path("cert.pem")), "localhost", "--tls-key"),
        (Security("mine", plaintext=True, **TLS), "localhost", "exclude each other"),
        (Security("mine", "mine"), "localhost", "read-only token equals"),
        (Security("mine\nhere"), "localhost", "printable ASCII"),
    ],
)
def test_unsafe_settings_are_refused(security, host, advice):
    resolve(Security(), "localhost")  # a generated token that is already there changes nothing
    with pytest.raises(ValueError, match=advice) as refusal:
        resolve(security, host)
    assert "mine" not in str(refusal.value)


def test_each_token_has_its_role_and_nothing_else_has_any():
    security = Security("all", "some")
    assert [role(security, header) for header in ("Bearer all", b"bearer some")] == ["admin", "reader"]
    for header in (
        None,
        "",
        "all",
        "Bearer",
        "Bearer ",
        "Bearer al",
        "Bearer all ",
        "Basic all",
        "Bearer \u00e4\udcff",
    ):
        assert role(security, header) is None
    assert role(Security("all", ""), "Bearer ") is None


def test_a_worker_that_listens_everywhere_advertises_its_host_name(home):
    assert WorkerSettings(Security(), [], [], home, host="0.0.0.0").advertise == socket.gethostname()
    assert WorkerSettings(Security(), [], [], home, host="0.0.0.0", advertise="feed").advertise == "feed"


def test_printing_settings_shows_no_secret():
    assert "hush" not in repr(CoordinatorSettings(Security("hush1", "hush2"), "redis://:hush3@localhost"))
