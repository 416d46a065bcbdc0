import numpy as np
import pytest

from shardfeed.v1.dataset_pb2 import Field
from shardfeed.views.mixing import Mix
from shardfeed.views.zipping import Zip, join
from tests.views.made_up import IMAGE, LABEL, TOKENS, whole


def joined(**keys):
    members = {name: whole(len(found), name, (IMAGE,)) for name, found in keys.items()}
    return join(members, lambda view: keys[view.dataset.id])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["a", "b", "c"], ["c", "a", "b"], [1, 2, 0]),
        (["x/1.jpg", "x/1.k.jpg"], ["x/1.k.png", "x/1.png"], [1, 0]),
        (["a.jpg", "a.png"], ["a.png", "a.jpg"], [1, 0]),
        (["x.npy:0", "x.npy:1"], ["y.npy:0", "y.npy:1"], [0, 1]),
        (["0", "1", "0"], ["0", "1", "0"], [0, 1, 2]),
    ],
)
def test_rows_pair_by_key_in_the_first_views_order(first, second, expected):
    (found,) = joined(lr=first, hr=second).resolve(np.arange(len(first)))
    assert [ids.tolist() for ids in found.ids] == [list(range(len(first))), expected]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["a.jpg", "b.jpg"], ["a.png", "c.png"], r"1 keys of lr are not in hr, such as \['b.jpg'\]"),
        (["a"], ["a", "b"], r"lr \(1 samples\) and hr \(2 samples\): 1 keys of hr are not in lr"),
        (["scale_0.5"], ["scale_0.7"], "not in hr"),
        (["a.jpg", "a.png"], ["a.tif", "a.bmp"], "several samples have the key 'a'"),
    ],
)
def test_a_mismatch_is_refused(first, second, message):
    with pytest.raises(ValueError, match=message):
        joined(lr=first, hr=second)


def test_a_views_one_field_takes_its_name_and_others_take_it_as_a_prefix():
    text = Field(name="text", kind=Field.TEXT)
    view = Zip({"x": whole(2, "a", (IMAGE, LABEL)), "y": whole(2, "b"), "z": whole(2, "c", (TOKENS, text))})
    assert view.branches[0].fields == {
        "x": (0, "image"),
        "x_label": (0, "label"),
        "y": (1, "label"),
        "z_tokens": (2, "tokens"),
        "z_text": (2, "text"),
    }
    assert [field.name for field in view.fields.values()] == list(view.branches[0].fields)


def test_a_zip_of_zips_reads_each_dataset():
    view = Zip({"one": whole(2, "a"), "pair": Zip({"x": whole(2, "b"), "y": whole(2, "c")})})
    assert view.branches[0].fields == {"one": (0, "label"), "pair_x": (1, "label"), "pair_y": (2, "label")}
    assert len(view.resolve(np.arange(2))[0].ids) == 3


def test_clashing_names_and_mixes_are_refused():
    with pytest.raises(ValueError, match="two fields named 'x_label'"):
        Zip({"x": whole(2, "a", (IMAGE, LABEL)), "x_label": whole(2, "b")})
    with pytest.raises(ValueError, match="'y' is a mix"):
        Zip({"x": whole(2), "y": Mix([whole(1), whole(1)], [1, 1])})
