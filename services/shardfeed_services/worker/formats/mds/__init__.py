"""MosaicML Streaming's MDS: shards of samples, and an index.json that lists them."""

from shardfeed_services.worker.formats.mds.source import Mds

FORMATS = [Mds()]
