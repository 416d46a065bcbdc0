import numpy as np
import pytest

from shardfeed.collate.packing import pack, packed_fields
from shardfeed.errors import DataError
from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.v1.dataset_pb2 import Field
from tests.order.planning import blocks, sequence, view_of

X = -100
TOKENS = [[11, 12, 13], [21, 22], [31, 32, 33, 34]]
LABELS = [[X, X, 13], [21, X], [31, 32, 33, 34]]


def packed(data, batch_size, pad_values=None, **options):
    view = view_of(3, *(sequence(name, "int32") for name in data))
    order = Order(batch_size, shuffle=False, **options)
    plan = Plan(view, order, lambda field, positions: np.array([len(data[field][one]) for one in positions]))
    step = next(blocks(plan))[:1]
    spans = list(zip(step.positions, step.pieces.start, step.pieces.length, strict=True))
    values = {
        name: np.array([value for one, start, length in spans for value in samples[one][start : start + length]], "i4")
        for name, samples in data.items()
    }
    batch = pack(step, values, order, dict.fromkeys(data, 0) | {"labels": X} | (pad_values or {}))
    return {name: array.tolist() for name, array in batch.fields.items()}, batch


def test_segments_and_positions_restart_in_each_row_and_sample():
    fields, batch = packed({"tokens": TOKENS}, 3, pack=4, pad_values={"tokens": 9})
    assert fields == {
        "tokens": [[11, 12, 13, 21], [22, 31, 32, 33], [34, 9, 9, 9]],
        "segment_ids": [[1, 1, 1, 2], [1, 2, 2, 2], [1, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 0], [0, 0, 1, 2], [0, 0, 0, 0]],
    }
    assert batch.lengths.tolist() == [4, 4, 1]
    assert batch.valid.all() and batch.fields["tokens"].dtype == np.int32


def test_a_separator_ends_each_sample_even_at_the_start_of_a_row():
    fields, _ = packed({"tokens": TOKENS}, 4, pack=3, pack_separator=7)
    assert fields["tokens"] == [[11, 12, 13], [7, 21, 22], [7, 31, 32], [33, 34, 7]]
    assert fields["segment_ids"] == [[1, 1, 1], [1, 2, 2], [1, 2, 2], [1, 1, 1]]


def test_an_overlap_makes_every_token_but_the_first_a_target_once():
    fields, _ = packed({"tokens": TOKENS}, 4, pack=4, pack_overlap=True)
    assert fields["tokens"] == [[11, 12, 13, 21], [21, 22, 31, 32], [32, 33, 34, 0]]


def test_with_labels_samples_stay_whole_and_no_segment_predicts_the_next():
    masks = [[1] * len(sample) for sample in TOKENS]
    fields, _ = packed({"input_ids": TOKENS, "labels": LABELS, "attention_mask": masks}, 2, pack=8, pack_separator=7)
    assert fields == {
        "input_ids": [[31, 32, 33, 34, 7, 21, 22, 7], [11, 12, 13, 7, 0, 0, 0, 0]],
        "labels": [[X, 32, 33, 34, 7, X, X, X], [X, X, 13, 7, X, X, X, X]],
        "attention_mask": [[1] * 8, [1, 1, 1, 1, 0, 0, 0, 0]],
        "segment_ids": [[1, 1, 1, 1, 1, 2, 2, 2], [1, 1, 1, 1, 0, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 3, 4, 0, 1, 2], [0, 1, 2, 3, 0, 0, 0, 0]],
    }


def test_filler_rows_repeat_the_last_row_without_labels():
    fields, batch = packed({"tokens": TOKENS, "labels": TOKENS}, 2, pack=9, last_batch="fill")
    assert fields["tokens"][0] == fields["tokens"][1] and fields["segment_ids"][0] == fields["segment_ids"][1]
    assert fields["labels"] == [[X, 32, 33, 34, X, 12, 13, X, 22], [X] * 9]
    assert batch.valid.tolist() == [True, False]


def test_a_field_of_other_lengths_is_refused():
    with pytest.raises(DataError, match=r"'labels' has 3 values.*expected 9"):
        packed({"tokens": TOKENS, "labels": [[1], [2], [3]]}, 1, pack=9)


def test_only_sequences_like_the_tokens_are_packed():
    others = Field(name="label", dtype="int64"), Field(name="text", kind=Field.TEXT), sequence("box", shape=[4])
    fields = view_of(1, sequence("labels"), sequence("input_ids"), *others).fields
    assert packed_fields(fields, None) == ["labels", "input_ids"]
    with pytest.raises(ValueError, match=r"\['text'\] cannot be packed"):
        packed_fields(fields, ["input_ids", "text"])
    with pytest.raises(ValueError, match="by the lengths of 'input_ids'"):
        packed_fields(fields, ["labels"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["aaab bccc c...", "1112 1222 1000", "0120 0012 0000"]),
        ({"pack_separator": 40}, ["aaaS bbSc cccS", "1111 1112 1111", "0123 0120 0123"]),
        ({"pack_overlap": True}, ["aaab bbcc ccc.", "1112 1122 1110", "0120 0101 0120"]),
        ({"pack_mode": "best_fit"}, ["cccc aaa. bb..", "1111 1110 1100", "0123 0120 0100"]),
    ],
)
def test_the_manuals_table(options, expected):
    fields, _ = packed({"tokens": TOKENS}, 3, pack=4, **options)
    fields["tokens"] = [[".abcS"[token // 10] for token in row] for row in fields["tokens"]]
    assert [" ".join("".join(map(str, row)) for row in rows) for rows in fields.values()] == expected
