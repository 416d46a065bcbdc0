from tests.support.running import launch, numbers, scratch  # noqa: F401
