import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.derive.counting import Counted, write_texts
from tests.support.cluster import wait_until


def test_a_terminal_is_shown_the_share_of_the_samples_that_is_done(feed, tmp_path, monkeypatch):
    write_texts(tmp_path / "shown.parquet", range(256))
    data, counted = feed.register(tmp_path / "shown.parquet"), Counted(tmp_path)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    counted.derive(data, factor=3)
    assert not screen.getvalue()

    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    counted.gate.touch()
    with ThreadPoolExecutor(1) as pool:
        deriving = pool.submit(counted.derive, data)
        try:
            wait_until(lambda: " 75%" in screen.getvalue(), "three pieces of four to show")
            shown = screen.getvalue()
        finally:
            counted.gate.unlink()
    shares = list(map(int, re.findall(r"(\d+)%", shown)))
    assert f"Deriving made of {data.name}" in shown
    assert (shares, max(shares)) == (sorted(shares), 75)
    assert deriving.result().column("made").tolist() == list(range(0, 512, 2))
