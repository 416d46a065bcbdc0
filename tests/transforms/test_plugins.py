import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfeed import transforms as T
from shardfeed.errors import ConflictError, ShardfeedError
from shardfeed_services.worker.transforms.processor import Processor
from tests.transforms import example_plugins
from tests.transforms.harness import encode, one, photo, process, rows

PHOTO = photo(8, 10)
FILE = encode(PHOTO)


@pytest.fixture
def processor():
    with Processor(2, 1 << 20, [example_plugins.__name__]) as processor:
        yield processor


def test_a_plugin_that_writes_in_place_does_not_spoil_the_cache(processor):
    for _ in range(3):
        assert_array_equal(one([T.Plugin("invert_in_place")], FILE, processor=processor), ~PHOTO)
    assert processor.cache_hits == 2
    assert_array_equal(one([], FILE, processor=processor), PHOTO)


def test_its_generator_follows_the_rows_seed(processor):
    noise = [T.Plugin("add_noise", most=1000), T.Truncate(5)]
    (found,) = rows(noise, tokens=[np.zeros(9, np.int32)] * 3, seeds=[4, 5, 4], processor=processor)
    assert len(found[0]) == 5
    assert found[0].tolist() == found[2].tolist() != found[1].tolist()


def test_arguments_keep_their_types(processor):
    arguments = {"name": "é", "count": -(2**60), "rate": 1.0, "on": True, "none": None, "more": [1, {"a": []}, {}]}
    [[text]] = rows([T.Plugin(f"{example_plugins.__name__}.spell", **arguments)], a=[np.zeros(1)], processor=processor)
    assert text.tobytes().decode() == repr(sorted(arguments.items()))


def test_a_group_is_passed_together(processor):
    pair = {"image": [FILE] * 12, "mask": [encode(PHOTO[:, :, 0])] * 12}
    images, masks = rows([T.Plugin("flip_pair"), T.CenterCrop(6)], index=["mask"], processor=processor, **pair)
    assert_array_equal(np.array(images)[..., 0], masks)
    assert len({mask.tobytes() for mask in masks}) == 2


def test_results_may_be_empty_or_large_and_may_share_a_buffer(processor):
    firsts = [row % 5 * (row % 97 == 1) * 50 + row % 2 for row in range(400)]
    operations = [T.Plugin("grow_in_one_buffer")]
    (found,) = rows(operations, a=[np.full(2, first, np.int32) for first in firsts], processor=processor)
    for first, values in zip(firsts, found, strict=True):
        assert_array_equal(values, np.full(first * 9000, first, np.int16), strict=True)


def test_rows_keep_their_places_and_draws_through_two_plugins_with_bad_ones_between(processor):
    operations = [T.Plugin("reject_dark"), T.RandomCrop(4), T.Plugin("add_noise", most=9), T.RandomHorizontalFlip()]
    files = [encode(PHOTO * 0) if row % 3 == 1 else FILE for row in range(300)]
    result = process(operations, image=files, processor=processor)
    assert sorted(result.bad) == list(range(1, 300, 3))
    for row in (0, 149, 299):
        assert_array_equal(result.values[0][row], one(operations, FILE, seeds=[row], processor=processor))


def test_a_grey_result_gets_its_channel_axis(processor):
    assert_array_equal(one([T.Plugin("green")], FILE, processor=processor), PHOTO[:, :, 1:2], strict=True)


def test_an_exception_makes_that_sample_bad(processor):
    result = process([T.Plugin("reject_dark")], image=[FILE, encode(PHOTO * 0)], processor=processor)
    assert result.bad == {1: "plugin 'reject_dark' raised RuntimeError: too dark"}


@pytest.mark.parametrize(
    "words",
    [
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1024 bytes.",
        "RESOURCE_EXHAUSTED: Out of memory allocating 1024 bytes.",
        "(-4:Insufficient memory) Failed to allocate 1024 bytes in function 'OutOfMemoryError'",
        "std::bad_alloc",
        "Too many open files (24)",
    ],
    ids=["torch", "jax", "opencv", "c++", "descriptors"],
)
def test_a_shortage_that_a_library_reports_in_words_is_an_error_and_no_bad_sample(processor, words):
    with pytest.raises(ShardfeedError, match=r"plugin 'complain' ended its process twice .* on sample 0"):
        process([T.Plugin("complain", words=words)], a=[np.zeros(1)], processor=processor)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (T.Plugin("getcwd"), "not installed"),
        (T.Plugin("os.getcwd"), "not installed"),
        (T.Plugin("add_noise", least=1), "cannot take"),
        (T.Plugin("forget_to_return"), "returned NoneType"),
    ],
)
def test_a_wrong_call_is_an_error_and_no_bad_sample(processor, plugin, message):
    with pytest.raises(ValueError, match=message):
        process([plugin], image=[FILE], processor=processor)


def test_a_plugin_may_run_other_programs(processor):
    assert rows([T.Plugin("use_tools")], a=[np.zeros(1)], processor=processor)[0][0].tolist() == [-15]


@pytest.mark.parametrize(("edited", "text"), [("my-plugin", "def half_saved("), ("its_helper", "AMOUNT = 22")])
def test_code_that_was_edited_after_the_worker_started_is_refused(tmp_path, monkeypatch, edited, text):
    (folder := tmp_path / "run-19:23").mkdir()
    (folder / "its_helper.py").write_text("AMOUNT = 1")
    (folder / "my-plugin.py").write_text("import its_helper\ndef add(value, rng): return value + its_helper.AMOUNT")
    monkeypatch.syspath_prepend(folder)
    for module in ("my-plugin", "its_helper"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with Processor(1, 0, ["my-plugin"]) as unused, Processor(1, 0, ["my-plugin"]) as used:
        assert rows([T.Plugin("add")], a=[np.zeros(1)], processor=used)[0][0] == 1
        (folder / f"{edited}.py").write_text(text)
        assert rows([T.Plugin("add")], a=[np.zeros(1)], processor=used)[0][0] == 1
        with pytest.raises(ConflictError, match=f"{edited}.py has changed"):
            process([T.Plugin("add")], a=[np.zeros(1)], processor=unused)


def test_a_missing_module_stops_the_worker_from_starting():
    with pytest.raises(ValueError, match="cannot import plugin module 'no_such_module'"):
        Processor(1, 0, ["no_such_module"])


def test_an_installed_package_offers_functions_by_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "extras-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[shardfeed.transforms]\nnegative = {example_plugins.__name__}:invert_in_place\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert_array_equal(one([T.Plugin("negative")], FILE), ~PHOTO)
