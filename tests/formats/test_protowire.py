import pytest
from google.protobuf.descriptor_pb2 import SourceCodeInfo
from google.protobuf.wrappers_pb2 import DoubleValue, Int64Value

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.parsing import protowire

NUMBERS = [0, 1, 127, 128, 300, -1, 2**31 - 1, -(2**31)]


def test_entries_say_where_protobufs_own_writer_put_each_value():
    data = SourceCodeInfo.Location(path=NUMBERS, leading_comments="hello").SerializeToString()
    fields = protowire.grouped(data)
    assert protowire.integers(data, fields[1]).tolist() == NUMBERS
    assert data[fields[3][0].start : fields[3][0].end] == b"hello"


def test_unpacked_numbers_read_as_packed_ones_do():
    data = b"".join(Int64Value(value=value).SerializeToString() for value in (5, -(2**63), 2**63 - 1))
    assert [entry.value for entry in protowire.entries(data)] == [5, -(2**63), 2**63 - 1]
    assert protowire.integers(data, protowire.entries(data)).tolist() == [5, -(2**63), 2**63 - 1]
    data = DoubleValue(value=0.1).SerializeToString() * 2
    assert protowire.floats(data, protowire.entries(data), "<f8").tolist() == [0.1, 0.1]


@pytest.mark.parametrize(
    "data",
    [b"\0\0", b"\x0b", b"\x08\x80", b"\x0a\5abc", b"\x0a" + b"\xff" * 9 + b"\1", b"\x0a\1\x80", b"\x0d\0\0\0\0"],
)
def test_what_is_no_list_of_integers_is_refused(data):
    with pytest.raises(DataError):
        protowire.integers(data, protowire.entries(data))
