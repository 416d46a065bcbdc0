"""The REST API, the metrics and the dashboard's page."""
