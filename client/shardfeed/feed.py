"""The way in: a connection to a cluster, which registers and finds datasets."""

from __future__ import annotations

import functools
import glob
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardfeed.adopt import hugging_face, objects
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_PORT, Connection
from shardfeed.dataset import Dataset
from shardfeed.errors import UnavailableError
from shardfeed.progress import progress_bar
from shardfeed.schema.notes import notes_on
from shardfeed.v1 import coordinator_pb2, dataset_pb2
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed.views.whole import Whole

log = logging.getLogger("shardfeed")

type PathLike = str | os.PathLike[str]

_QUIET_SECONDS = 2.0
_CONNECT_SECONDS = 30.0


def connect(
    address: str | Sequence[str] | None = None, token: str | None = None, *, tls_ca: PathLike | None = None
) -> Feed:
    """Connects to a running cluster. `address` is a coordinator's host:port, or several, in a list or with commas.

    The defaults are `SHARDFEED_ADDRESS` (else this machine), `SHARDFEED_TOKEN` and `SHARDFEED_TLS_CA`, a PEM file of
    certificates to trust, which turns on TLS.
    """
    address = address or os.environ.get("SHARDFEED_ADDRESS") or "127.0.0.1"
    given = [each.strip() for each in (address.split(",") if isinstance(address, str) else address)]
    if not all(re.fullmatch(r"(\[[\w:.%]+]|[\w.-]+)(:\d{1,5})?", each) for each in given):
        raise ValueError(f"address is {address!r}; expected host:port, such as 'feed.example.com:{DEFAULT_PORT}'")
    addresses = [each if re.search(r":\d+$", each) else f"{each}:{DEFAULT_PORT}" for each in given]
    tls_ca = tls_ca or os.environ.get("SHARDFEED_TLS_CA")
    token = (token or os.environ.get("SHARDFEED_TOKEN", "")).strip()
    with ExitStack() as on_failure:
        feed = on_failure.enter_context(
            Feed(Connection(addresses, token, Path(tls_ca).read_bytes() if tls_ca else None))
        )
        # A wrong address or token is reported here, not at some later call.
        greet = functools.partial(feed.cluster.call, "FindMissingArrays", coordinator_pb2.ArrayRefs())
        try:
            greet(_QUIET_SECONDS)
        except UnavailableError:
            log.warning("waiting for a coordinator at %s; `shardfeed serve` starts one", feed.address)
            greet(_CONNECT_SECONDS)
        on_failure.pop_all()
    return feed


class Feed:
    """A cluster, from `local` or `connect`. Closing it closes its loaders."""

    def __init__(
        self, connection: Connection, on_close: Callable[[], None] | None = None, private: bool = False
    ) -> None:
        self.cluster = Cluster(connection, private)
        self.http_address: str | None = None
        """The host:port of a local cluster's REST API and dashboard."""
        self._on_close = on_close

    @property
    def address(self) -> str:
        """What to give `connect` in another process."""
        return ",".join(self.cluster.connection.coordinators)

    @property
    def token(self) -> str:
        return self.cluster.connection.token(self.cluster.connection.coordinators[0])

    def register(
        self, path: PathLike | Sequence[PathLike], name: str | None = None, format: str | None = None, **options: Any
    ) -> Dataset:
        """Has the workers index a path, glob or brace pattern, or a list of them. Nothing is converted.

        It is safe to repeat, and to call from all ranks at once. `options` are those of the format.
        """
        paths = [self._locate(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
        request = coordinator_pb2.RegisterRequest(origin=dataset_pb2.Origin(paths=paths, format=format), name=name)
        request.origin.options.update({key: _plain(key, value) for key, value in options.items() if value is not None})

        def follow(stub: Any) -> dataset_pb2.Dataset:
            with progress_bar() as show:
                for reply in stub.Register(request):
                    if reply.HasField("dataset"):
                        dataset: dataset_pb2.Dataset = reply.dataset
                        return dataset
                    show(reply.progress)
            raise UnavailableError("the coordinator ended the registration with no result")

        dataset = self.cluster.connection.ask(CoordinatorStub, follow)
        notes = notes_on(dataset)
        for note in notes[:5] + [f"and {len(notes) - 5} more notes"] * (len(notes) > 5):
            log.warning("%s: %s", dataset.name, note)
        return Dataset(self.cluster, Whole(dataset), dataset.name)

    def from_dataset(self, dataset: Any, name: str | None = None, version: str | int | None = None) -> Dataset:
        """Any object with `__len__` and `__getitem__`, run on the workers, with its random draws seeded by sample.

        A dict's items are fields, and a tuple's are "0", "1" and so on. Checkpoints load for as long as its class's
        name, length, plain data, `name` and `version` stay the same. A `datasets.Dataset` on disk is read in place.
        """
        if isinstance(dataset, Dataset):
            raise TypeError(f"{dataset!r} is Shardfeed's already; call its loader()")
        objects.check_has_positions(dataset)

        def register(paths: list[str], columns: list[str]) -> dataset_pb2.Dataset:
            [stored] = self.register(
                list(map(glob.escape, paths)), None, "arrow", columns=columns
            ).view.datasets.values()
            return stored

        view = hugging_face.in_place(dataset, register)
        if view is None:
            view = objects.run_on_workers(self.cluster, dataset, name, version)
        return Dataset(self.cluster, view, name or type(dataset).__name__)

    def dataset(self, name: str) -> Dataset:
        """The latest version of a registered dataset, or a saved view."""
        message = self.cluster.call("Lookup", coordinator_pb2.LookupRequest(name=name))
        return Dataset(self.cluster, self.cluster.view(message), name)

    def close(self) -> None:
        try:
            self.cluster.close()
        finally:
            if self._on_close:
                self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Feed({self.address!r})"

    def _locate(self, path: PathLike) -> str:
        """A relative path means what it does here, if anything. Otherwise the workers look under their roots."""
        text = os.path.expanduser(os.fspath(path))
        if re.match(r"\w+://", text):
            raise ValueError(f"{text} is a URL, expected a path; mount the store where the workers can see it")
        start = re.split(r"[*?[{]", text)[0]
        found = start and glob.glob(glob.escape(start) + "*" * (start != text))
        here = self.cluster.private or found or os.path.exists(f"{text}.idx")  # Megatron's files go by their prefix
        return os.path.join(os.getcwd(), text) if text and here else text


def _plain(option: str, value: Any) -> Any:
    """An option's value as JSON would hold it."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return str(np.dtype(value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if isinstance(value, list | tuple):
        return [_plain(option, item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(option, item) for key, item in value.items()}
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"the option {option} is {value!r}; expected text, a number, a dtype, or a list of them")
    return value
