"""Tables that are written as text. Only a scan imports the modules that need pyarrow or numba."""

from shardfeed_services.worker.formats.text.csv_format import Csv
from shardfeed_services.worker.formats.text.json_format import Jsonl

FORMATS = [Csv(), Jsonl()]
