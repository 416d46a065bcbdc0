"""What a release registered stays whole, although a scan of the same files would now give something else."""

import shutil

from tests.released import cases
from tests.released.restoring import (
    DATA,
    HOME,
    RECORDINGS,
    SITE,
    empty_site,
    expected,
    recorded_part,
    serving,
    unpack_data,
    unpack_home,
)


def test_a_folder_that_now_has_captions_and_more_images_is_served_from_its_old_index():
    [recording] = (each for each in RECORDINGS if each.name == "d481157")
    with empty_site():
        unpack_data(recording, SITE)
        unpack_home(recording, HOME)
        photos = [path for path in (DATA / "photos").rglob("*") if path.is_file()]
        shutil.copy(photos[0], photos[0].with_stem("another"))
        for path in photos:
            path.with_suffix(".txt").write_text("a caption")
        with serving(HOME) as server:
            for name in ("photos", "pairs"):
                recorded = expected(recording)["names"][name]
                assert recorded_part(cases.contents(server.feed.dataset(name)), recorded) == recorded
            again = server.feed.register(DATA / "photos", name="photos")
            assert (len(again), len(again.fields)) == (len(photos) + 1, 3)
