import pytest


@pytest.fixture(scope="session", autouse=True)
def cupy():
    module = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not module.cuda.is_available():
        pytest.skip("needs a GPU, and CuPy finds none")
    return module


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    return module
