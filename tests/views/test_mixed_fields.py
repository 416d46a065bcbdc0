"""Fields that only some sources of a mix have."""

import numpy as np
import pytest

import shardfeed
import shardfeed.transforms as T
from tests.support.corpus import Corpus

CHATS = [[11, 12, 13], [14, 15, 16, 17]]
ANSWERS = [[-100, 12, 13], [-100, -100, 16, 17]]
ONES = [[1] * 3, [1] * 4]
TEXTS = [np.array(row, np.uint16) for row in ([21, 22], [23, 24, 25, 26, 27])]


@pytest.fixture
def mixed(feed, tmp_path):
    corpus = Corpus(tmp_path, None)

    def mixed(texts=None, **chats):
        tables = corpus.table(input_ids=CHATS, **chats), corpus.table(**{"input_ids": TEXTS} | (texts or {}))
        return shardfeed.mix([feed.register(table) for table in tables], [1, 1], by="samples")

    return mixed


def first(view, rows=4, **options):
    with view.loader(rows, shuffle=False, epoch=0, **options) as loader:
        return loader.peek()


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_text_that_is_mixed_with_labelled_chats_is_its_own_labels(mixed, transport):
    view = mixed(labels=ANSWERS, attention_mask=ONES, url=["a", "b"], score=[0.5, 0.7])
    assert list(view.fields) == ["input_ids", "labels"]
    assert first(view, pad_value=9, transport=transport)["labels"].tolist() == [
        [-100, 12, 13, -100, -100],
        [21, 22, -100, -100, -100],
        [-100, -100, 16, 17, -100],
        [23, 24, 25, 26, 27],
    ]
    assert list(first(view, fields="input_ids")) == ["input_ids"]


def test_so_it_is_in_parts_of_the_mix_in_mixes_of_it_and_once_it_is_saved(feed, mixed):
    view = mixed(labels=ANSWERS)
    view.save("chats and text")
    for each in (view[:2], shardfeed.mix([view], [1], by="samples"), feed.dataset("chats and text")):
        assert [each[position]["labels"].tolist() for position in (0, 1)] == [ANSWERS[0], [21, 22]]


def test_those_labels_are_cut_padded_and_packed_with_the_tokens(mixed):
    view = mixed({"input_ids": [row.tolist() for row in TEXTS]}, labels=ANSWERS)
    batch = first(
        view, 2, transform={"input_ids": [T.Truncate(2)]}, pad_to={"input_ids": 3}, pad_side={"input_ids": "left"}
    )
    assert batch["labels"].tolist() == [[-100, -100, 12], [-100, 21, 22]]
    batch = first(view, 2, pack=7)
    assert batch["input_ids"].tolist() == [[11, 12, 13, 21, 22, 14, 15], [16, 17, 23, 24, 25, 26, 27]]
    assert batch["labels"].tolist() == [[-100, 12, 13, -100, 22, -100, -100], [-100, 17, -100, 24, 25, 26, 27]]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("labels", {"labels": [[0, 1, 0], [2, 0, 0, 1]]}),
        ("labels", {"labels": [[12, 13, -100], [15, 16, 17, -100]]}),
        ("labels", {"labels": [[5], [6, 7]]}),
        ("labels", {"labels": [0, 1]}),
        ("labels", {"labels": ANSWERS, "texts": {"attention_mask": [[1, 0], [1] * 5]}}),
        ("label", {"label": [0, 1]}),
        ("assistant_masks", {"assistant_masks": [[0, 1, 1], [0, 0, 1, 1]]}),
        ("attention_mask", {"attention_mask": ONES}),
        ("attention_mask", {"labels": ANSWERS, "attention_mask": [[0, 1, 1], [1] * 4]}),
        ("pixel_values", {"labels": ANSWERS, "pixel_values": [[0.5, 1.0], [0.0, 1.0]]}),
    ],
)
def test_what_cannot_be_supplied_is_refused_by_name_until_fields_are_chosen(mixed, name, columns):
    view = mixed(**columns)
    for read in (lambda: view.loader(2), lambda: view[1:].get([0])):
        with pytest.raises(ValueError, match=rf"leave out \[.*'{name}'.*data0.*fields=\['input_ids'"):
            read()
    assert first(view, 1, fields="input_ids")["input_ids"].tolist() == CHATS[:1]


def test_an_attention_mask_is_missed_under_left_padding(mixed):
    with pytest.raises(ValueError, match=r"leave out \['attention_mask'\]"):
        mixed(labels=ANSWERS, attention_mask=ONES).loader(2, pad_side="left")
