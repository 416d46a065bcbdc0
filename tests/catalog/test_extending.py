import re
import struct
from pathlib import Path

import pytest

from shardfeed.errors import DataError
from tests.formats.scanning import scan

PAGE = Path(__file__).parents[2] / "docs" / "extending-formats.md"


def test_the_documented_format_works_once_it_is_installed(install, tmp_path, monkeypatch):
    (tmp_path / "my_formats.py").write_text(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[0])
    monkeypatch.syspath_prepend(tmp_path)
    install("mine", clips="my_formats:Clips")
    path = tmp_path / "speech"
    path.write_bytes(b"CLIP" + struct.pack("<II2h", 7, 2, 1, -2) + struct.pack("<IIh", 3, 1, 5))

    found = scan(path, first_label=1)
    assert [audio.tolist() for audio in found["audio"]] == [[1, -2], [5]]
    assert found["label"] == [6, 2]
    with pytest.raises(ValueError, match="first_label='one'"):
        scan(path, first_label="one")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="truncated"):
        scan(path)
