"""From a path to a recorded dataset: flights, then the registrar with its survey, scans and sharding."""
