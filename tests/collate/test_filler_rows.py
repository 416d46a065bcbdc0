import numpy as np
import pytest

TOKENS = [[5], [6, 7, 8], [3, 4]]


@pytest.mark.parametrize("ignore_index", [-100, -1])
def test_padding_and_filler_rows_add_nothing_to_a_loss(feed, corpus, ignore_index):
    torch = pytest.importorskip("torch")
    logits = torch.randn(10, 10, generator=torch.Generator().manual_seed(0))
    ones = [[1] * len(row) for row in TOKENS]
    path = corpus.table(input_ids=TOKENS, chosen_labels=TOKENS, assistant_masks=ones, attention_mask=ones)
    pad_value = 9 if ignore_index == -100 else {"input_ids": 9, "chosen_labels": ignore_index}
    [batch] = feed.register(path).loader(5, pad_value=pad_value, last_batch="fill", framework="torch", epoch=0)

    def loss(tokens, labels):
        return torch.nn.functional.cross_entropy(logits[tokens], labels, ignore_index=ignore_index, reduction="none")

    real, tokens = torch.tensor(np.concatenate(TOKENS)), batch["input_ids"].flatten()
    expected = loss(real, real).sum()
    torch.testing.assert_close(loss(tokens, batch["chosen_labels"].flatten()).sum(), expected)
    torch.testing.assert_close((loss(tokens, tokens) * batch["assistant_masks"].flatten()).sum(), expected)
    assert batch["attention_mask"].any(1).all()


def test_targets_whose_loss_has_no_ignored_value_repeat_their_sample(feed, corpus):
    data = feed.register(corpus.table(labels=[[0.0, 1.0]], label=[3], num_labels=[2], class_labels=[4]))
    [batch] = data.loader(2, last_batch="fill")
    found = {name: value[1].tolist() for name, value in batch.items()}
    assert found == {"labels": [0.0, 1.0], "label": 3, "num_labels": 2, "class_labels": -100}
