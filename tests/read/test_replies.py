import numpy as np
import pytest

from tests.read.calling import merged
from tests.support.corpus import padded


@pytest.mark.parametrize("left", [False, True])
def test_padded_rows_are_whole_across_messages(alone, caller, left):
    ids = np.arange(3001)
    request = caller.request(ids, columns=2, padding={"integer": -3, "to": [131], "left": left}, steps=[3000, 1])
    messages = list(caller.start(request))
    reply = merged(messages)
    assert len(messages) > 3 and len(reply.data) == reply.size
    expected = padded([alone.rows[i] for i in ids], 131, -3, left).tobytes()
    first, second = (block.offset for block in reply.blocks)
    assert reply.data == expected.ljust(second - first, b"\0") + expected
