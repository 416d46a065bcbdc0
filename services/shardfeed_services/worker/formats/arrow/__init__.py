"""The formats that pyarrow reads."""

from shardfeed_services.worker.formats.arrow.ipc import Arrow
from shardfeed_services.worker.formats.arrow.parquet import Parquet

FORMATS = [Arrow(), Parquet()]
