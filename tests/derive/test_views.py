import numpy as np
import pytest

import shardfeed
from shardfeed.derive import columns
from tests.support.corpus import digest


def rows(loader, field):
    return {
        int(position): batch[field][row][: batch.shapes[field][row][0]].tolist()
        for batch in loader
        for row, position in enumerate(batch.positions)
        if batch.valid[row]
    }


def test_columns_of_every_kind_follow_their_samples(feed, corpus, monkeypatch):
    monkeypatch.setattr(columns, "_PIECE_BYTES", 900)
    side = feed.register(corpus.table(n=np.arange(60))).split([40, 20])[0]
    n = side.column("n")
    ragged = [list(range(each % 5)) for each in n]
    data = side.with_columns(
        half=(n / 2).astype(">f4"), pair=np.stack([n, -n], 1), word=[f"é{it}" for it in n], ragged=ragged, n=n + 1
    )
    assert len(data.view.branches[0].datasets[1].sources) > 2
    assert list(data.fields) == ["n", "half", "pair", "word", "ragged"]
    assert data.sample_keys() == side.sample_keys()
    assert data.lengths("ragged").tolist() == list(map(len, ragged))
    assert rows(data.loader(8, bucket_by="ragged"), "ragged") == dict(enumerate(ragged))
    batch = data[::-3].get(range(5), transport="grpc")
    assert batch["ragged"].dtype == np.int64
    assert (batch["n"] - 1).tolist() == (2 * batch["half"]).tolist() == batch["pair"][:, 0].tolist()
    assert batch["word"] == [f"é{it}" for it in n[::-3][:5]]
    assert len({side.with_columns(a=each).fingerprint for each in (n, n.tolist(), n + 1)}) == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, 2], "has 2 values"), ("abc", "is 'abc'"), ([1, None, 2], "None at 1"), ([1, "a", 2], "'a' at 1")],
)
def test_columns_that_do_not_fit_are_refused(feed, corpus, values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feed.register(corpus.table(n=[1, 2, 3])).with_columns(more=values)


def test_a_token_file_mixes_with_input_ids_through_rename(feed, corpus):
    tokens = feed.register(corpus.table(tokens=[[1, 2, 3]] * 6, id=list(range(6))))
    chats = feed.register(corpus.table(input_ids=[[7, 8]] * 6, labels=[[-100, 8]] * 6, id=list(range(6))))
    advice = r'rename\(tokens="input_ids"\)'
    with pytest.raises(ValueError, match=advice):
        shardfeed.mix([tokens, chats], [1, 1], by="tokens")
    with pytest.raises(ValueError, match=advice):
        shardfeed.mix([tokens, chats], [1, 1]).loader(2)
    with pytest.raises(ValueError, match=advice):
        shardfeed.concat([feed.register(corpus.table(tokens=[[1]])), chats])
    blend = shardfeed.mix([tokens.rename(tokens="input_ids"), chats], [1, 1], by="tokens")
    assert set(map(tuple, rows(blend.loader(3), "labels").values())) == {(1, 2, 3), (-100, 8)}
    assert blend.rename(input_ids="ids").view.tokens.field == "ids"


def test_rename_swaps_and_refuses_clashes(feed, corpus):
    data = feed.register(corpus.table(a=[1], b=[2]))
    assert data.rename(a="b", b="a")[0] == {"b": 1, "a": 2}
    assert data.rename(a="a").fingerprint == data.fingerprint != data.rename(a="c").fingerprint
    with pytest.raises(ValueError, match="two fields the name 'b'"):
        data.rename(a="b")
    with pytest.raises(ValueError, match="no field 'c'"):
        data.rename(c="a")


def test_a_concat_is_read_split_saved_and_resumed_as_one_dataset(feed, corpus):
    first, second = (feed.register(corpus.table(n=np.arange(*span))) for span in ((0, 30), (30, 50)))
    both = shardfeed.concat([shardfeed.concat([first[:10], first[:0], first[10:]]), second])
    data = both.with_columns(twice=2 * np.arange(50)).rename(n="m")
    assert data.column("m").tolist() == list(range(50))
    batches = list(data.loader(5, seed=1, epoch=0))
    assert sorted(np.concatenate([it["m"] for it in batches]).tolist()) == list(range(50))
    assert all((it["twice"] == 2 * it["m"]).all() for it in batches)
    assert set(next(iter(data.loader(9, weights=np.arange(50) >= 45)))["m"].tolist()) <= set(range(45, 50))

    loader = data.loader(5, seed=1, epoch=0)
    next(iter(loader))
    data.save("concatenated")
    resumed = feed.dataset("concatenated").loader(5, seed=1)
    resumed.load_state_dict(loader.state_dict())
    assert list(map(digest, resumed)) == list(map(digest, batches[1:]))

    sides = [side.column("n").tolist() for side in both.split([0.5, 0.5], by="content")]
    assert [side.column("m").tolist() for side in data.split([0.5, 0.5], by="content")] == sides
    with pytest.raises(ValueError, match="none of them a mix"):
        shardfeed.concat([shardfeed.mix([first, second], [1, 1]), first])
