"""Hosts that are network namespaces on one bridge. This process must itself be in a namespace that it made."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support.cluster import wait_until

_NOBODY = "02:00:00:00:00:ff"


@dataclass(frozen=True)
class Host:
    """`prefix` runs a command on it."""

    name: str
    ip: str
    prefix: tuple[str, ...] = ()
    device: str = "eth0"

    def configure(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    """`hub` is this process's own host."""

    def __init__(self, stack: ExitStack):
        assert os.getpid() == 1, "expected new namespaces"
        self._stack = stack
        self._count = 1
        self.hub = Host("hub", "10.77.0.1", device="switch")
        self.hub.configure(
            "link set lo up",
            # A bridge with no address of its own changes it as ports are added.
            "link add name switch address 02:00:00:00:00:01 type bridge",
            f"address add {self.hub.ip}/24 dev switch",
            "link set switch up",
        )

    def add_host(self, name):
        self._count += 1
        holder = self._stack.enter_context(subprocess.Popen(["unshare", "--net", "sleep", "infinity"]))
        self._stack.callback(holder.kill)
        namespace = f"/proc/{holder.pid}/ns/net"
        wait_until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"), "a network namespace")
        host = Host(name, f"10.77.0.{self._count}", ("nsenter", f"--net={namespace}"))
        self.hub.configure(
            f"link add name port{self._count} type veth peer name eth0 netns {holder.pid}",
            f"link set port{self._count} master switch up",
        )
        host.configure("link set lo up", f"address add {host.ip}/24 dev eth0", "link set eth0 up")
        return host


@contextmanager
def silenced(pairs):
    """What the first host of each pair sends to the second is lost, with no error to either."""
    for sender, receiver in pairs:
        sender.configure(f"neighbour replace {receiver.ip} lladdr {_NOBODY} nud permanent dev {sender.device}")
    try:
        yield
    finally:
        for sender, receiver in pairs:
            sender.configure(f"neighbour delete {receiver.ip} dev {sender.device}")
