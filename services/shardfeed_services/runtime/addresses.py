"""Hosts and ports."""

# The hosts that stand for all of a machine's interfaces. A server can listen on one, but nobody can call it.
EVERYWHERE = ("0.0.0.0", "::", "[::]")


def host_port(host: str, port: int) -> str:
    """Joins the two, with brackets around an IPv6 address."""
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def port_of(address: str) -> int:
    """The port of a host:port."""
    return int(address.rpartition(":")[2])
