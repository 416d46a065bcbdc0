import struct

import numpy as np
import pytest

from shardfeed.errors import DataError, LimitError
from tests.formats.making import plain, sample
from tests.formats.scanning import scan

CUBE = np.arange(24).reshape(4, 3, 2)


def test_the_landmarks_are_a_sample_each_or_rows():
    found = scan(sample("numpy/landmarks"))
    assert found.keys == [f"{i}.npy" for i in range(6)]
    assert (found.fields["value"].dtype, found.fields["value"].shape) == ("float32", [68, 2])
    assert plain(each[0] for each in found["value"][:2]) == np.float32([[409.19244, 220.53128], [305, 360]]).tolist()
    assert plain(scan(sample("numpy/landmarks") / "*.npy")["value"]) == np.concatenate(found["value"]).tolist()


def test_the_sample_without_a_shared_axis():
    path = sample("numpy/niqe_pris_params.npz")
    with pytest.raises(DataError, match=r"no sample axis.*\(36, 36\)"):
        scan(path)
    with np.load(path) as arrays:
        for name in ("mu_pris_param", "cov_pris_param", "gaussian_window"):
            assert plain(scan(path, arrays=[name])[name]) == arrays[name].tolist()


@pytest.mark.parametrize(
    "array",
    [
        *(CUBE.astype(dtype) for dtype in ("u1", "f2", ">i4", ">f8", "?", "c8")),
        np.asfortranarray(CUBE),
        np.asfortranarray(CUBE.astype(">u2")),
        np.arange(5.0),
        np.array(["a", "café", ""]),
        np.array(["a", "café"], ">U5"),
        np.array([b"a", b"bc"]),
    ],
)
def test_rows_equal_numpys(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", x=array, y=np.arange(len(array)))
    np.savez_compressed(tmp_path / "b.npz", x=array)
    for name, field in (("a.npy", "value"), ("a.npz", "x"), ("b.npz", "x")):
        assert plain(scan(tmp_path / name)[field]) == array.tolist()


def test_a_structured_array_gives_a_field_for_each_member(tmp_path):
    dtype = np.dtype([("id", "u1"), ("xy", "f4", 2), ("big", ">i8"), ("in", [("name", "U3")])], align=True)
    np.save(tmp_path / "a.npy", np.array([(1, [2, 3], 4, ("a",)), (5, [6, 7], 8, ("bc",))], dtype))
    found = {name: plain(values) for name, values in scan(tmp_path / "a.npy").values.items()}
    assert found == {"id": [1, 5], "xy": [[2, 3], [6, 7]], "big": [4, 8], "in.name": ["a", "bc"]}


def test_a_folder_of_named_arrays_gives_a_field_for_each(tmp_path):
    np.save(tmp_path / "images.npy", CUBE)
    np.save(tmp_path / "labels.npy", np.arange(4))
    found = scan(tmp_path)
    assert (plain(found["images"]), plain(found["labels"])) == (CUBE.tolist(), [0, 1, 2, 3])


@pytest.mark.parametrize(("array", "why"), [(np.array([[1], {}], object), "pickle"), (np.float32(1), "sample axis")])
def test_what_has_no_rows_of_data_is_refused(tmp_path, array, why):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=why):
        scan(tmp_path / "a.npy")


def test_a_member_that_claims_too_much_is_refused_before_it_is_unpacked(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=CUBE)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 2**31)
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(LimitError):
        scan(tmp_path / "a.npz")
