"""The example notebook, in a real kernel."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")


def test_the_notebook_resumes_exactly_and_its_edited_cell_takes_effect(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "own_dataset.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=150, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert "image: float64[10, 8, 8]" in printed
    assert "the same pixels: True" in printed
    assert "(3, 16, 16) [[], [{'box': [1, 1, 4, 9]}], [{'box': [1, 1, 4, 9]}, {'box': [1, 1, 5, 9]}]]" in printed
