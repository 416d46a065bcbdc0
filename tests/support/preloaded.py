"""What each process of `forked.py` starts with."""

from shardfeed_services.runtime.imports import lasting_imports

with lasting_imports():
    import shardfeed_services.cli
    import shardfeed_services.coordinator.server
    import shardfeed_services.worker.server  # noqa: F401
