import numpy as np
import pytest

import shardfeed

X = -100
TOKENS = [[5], [6, 7, 8], [3, 4]]
ONES = [[1], [1, 1, 1], [1, 1]]
PADDING = {
    9: ["input_ids", "chosen_input_ids", "input_ids_rejected", "labels_input_ids", "masked_ids", "unlabelled"],
    X: [
        *("chosen_labels", "KL_completion_labels", "labels_rejected", "Labels", "LABELS_2", "chosenLabels"),
        *("label_ids", "label", "ner_tags", "masked_lm_labels", "chat.labels", "labels_win", "labels_preferred"),
    ],
    0: [
        *("assistant_masks", "mask", "Attention_Mask", "attention_mask_chosen", "labels_mask", "lossMask"),
        *(
            "weights",
            "token_type_ids",
            "position_ids",
            "chosen_token_type_ids",
            "segment_ids",
            "advantages",
            "old_logprobs",
        ),
    ],
    1: ["special_tokens_mask", "src_key_padding_mask"],
}


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_each_field_is_padded_with_what_its_name_calls_for(feed, corpus, transport):
    rows = [np.array(row, np.uint16) for row in TOKENS]
    expected = {name: [5, value, value] for value, names in PADDING.items() for name in names}
    batch = feed.register(corpus.table(**dict.fromkeys(expected, rows))).get([0, 1], pad_value=9, transport=transport)
    assert {name: value[0].tolist() for name, value in batch.items()} == expected


def test_a_zip_prefixes_names_and_they_are_still_known(feed, corpus):
    halves = {
        half: feed.register(corpus.table(input_ids=TOKENS, labels=TOKENS, assistant_masks=ONES))
        for half in ("chosen", "rejected")
    }
    batch = shardfeed.zip(**halves).get([0, 1], pad_value=9)
    for half in halves:
        found = [batch[f"{half}_{name}"][0].tolist() for name in ("input_ids", "labels", "assistant_masks")]
        assert found == [[5, 9, 9], [5, X, X], [1, 0, 0]]


def test_packing_keeps_every_kind_of_label_from_other_samples_and_from_filler(feed, corpus):
    data = feed.register(
        corpus.table(
            text_ids=TOKENS,
            chat_labels=[np.array(row, np.uint16) for row in TOKENS],
            assistant_masks=ONES,
            chat_attention_mask=ONES,
            special_tokens_mask=[[0] * len(row) for row in TOKENS],
            ner_tags=ONES,
        )
    )
    [batch] = data.loader(2, pack=10, pack_separator=2, pad_value=9, shuffle=False, last_batch="fill")
    assert batch["text_ids"].tolist() == [[5, 2, 6, 7, 8, 2, 3, 4, 2, 9]] * 2
    assert batch["chat_labels"].tolist() == [[X, 2, X, 7, 8, 2, X, 4, 2, X], [X] * 10]
    assert batch["assistant_masks"].tolist() == [[0, 1, 0, 1, 1, 1, 0, 1, 1, 0], [0] * 10]
    assert batch["chat_attention_mask"].tolist() == [[1] * 9 + [0]] * 2
    assert batch["special_tokens_mask"].tolist() == [[0, 1, 0, 0, 0, 1, 0, 0, 1, 1]] * 2
    assert batch["ner_tags"].tolist() == [[1, X, 1, 1, 1, X, 1, 1, X, X], [X] * 10]


def test_half_precision_for_the_features_does_not_round_labels(feed, corpus):
    data = feed.register(corpus.table(features=[[0.5], [1.5]], labels=[[2049], [30001]]))
    batch = data.get([0, 1], dtype="float16")
    assert (batch["features"].dtype, batch["labels"].tolist()) == (np.float16, [[2049], [30001]])


def test_one_pad_value_that_may_be_meant_for_a_mask_or_for_tags_is_refused(feed, corpus):
    squares = [np.ones((side, side), int).tolist() for side in (1, 2)]
    pairs = feed.register(corpus.table(image=squares, mask=squares))
    assert pairs.get([0, 1], pad_value=114)["mask"][0].tolist() == [[1, 0], [0, 0]]
    with pytest.raises(ValueError, match=r"pad_value=\{'mask': 255\}"):
        pairs.get([0, 1], pad_value=255)
    assert pairs.get([0, 1], pad_value={"mask": 255})["mask"][0].tolist() == [[1, 255], [255, 255]]
    with pytest.raises(ValueError, match=r"pad_value=\{'label': -1\}"):
        feed.register(corpus.table(label=TOKENS)).get([0, 1], pad_value=-1)
