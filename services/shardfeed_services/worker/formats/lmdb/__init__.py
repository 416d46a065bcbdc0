"""LMDB environments, in every layout that is in common use."""

from shardfeed_services.worker.formats.lmdb.source import Lmdb

FORMATS = [Lmdb()]
