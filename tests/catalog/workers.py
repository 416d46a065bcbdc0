"""Drives a worker's catalog in this process, as a coordinator and its peers would."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc

from shardfeed.errors import status_of
from shardfeed.v1 import catalog_pb2_grpc
from tests.formats import scanning


def register(catalog, path, format="", id="d"):
    return scanning.register(catalog, scanning.origin_of(path, format), id)


def delete(catalog, id):
    catalog.forget(id)
    catalog.remove_indexes(id)


def stored_bytes(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


@contextmanager
def served(catalog):
    """Gives the address at which peers reach it."""

    def relay(name):
        def method(_, request, context):
            try:
                yield from getattr(catalog, name)(request, context)
            except Exception as error:
                context.abort(status_of(error), str(error))

        return method

    class Servicer(catalog_pb2_grpc.CatalogServicer):
        CopyIndex, HashSource = relay("CopyIndex"), relay("HashSource")

    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        server = grpc.server(pool)
        catalog_pb2_grpc.add_CatalogServicer_to_server(Servicer(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        stack.callback(lambda: server.stop(0).wait(10))
        yield f"127.0.0.1:{port}"
