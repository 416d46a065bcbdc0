"""`collate_fn` and `loader.dataset` on registered files."""

import random

import numpy as np
import pytest


@pytest.fixture
def rows(feed, tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    rows = [{"tokens": list(range(i, i + 1 + i % 4)), "text": f"{tmp_path.name} {i}", "label": i} for i in range(11)]
    table = pyarrow.Table.from_pylist(rows)
    with pyarrow.ipc.new_file(tmp_path / "rows.arrow", table.schema) as writer:
        writer.write_table(table)
    return feed.register(tmp_path / "rows.arrow"), rows


def plain(samples):
    return [{name: np.asarray(value).tolist() for name, value in sample.items()} for sample in samples]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_it_gets_unpadded_samples_and_the_loader_yields_its_result(rows, transport):
    data, expected = rows
    with data.loader(4, shuffle=False, collate_fn=plain, transport=transport) as loader:
        assert loader.dataset is data is loader.map(len).dataset
        assert loader.map(len).peek() == 4
        assert list(loader) == [expected[:4], expected[4:8], expected[8:]]


def test_filler_is_left_out_unless_full_batches_were_asked_for(rows):
    data, _ = rows

    def last(**options):
        with data.loader(shuffle=False, epoch=0, collate_fn=lambda samples: samples, **options) as loader:
            samples = list(loader)[-1]
        assert [sample["text"] for sample in samples] == data.column("text")[samples.ids].tolist()
        return samples.valid.tolist()

    assert last(batch_size=4) == [True] * 3
    assert last(batch_size=4, last_batch="fill") == [True] * 3 + [False]
    assert last(batch_size=1, rank=1, world_size=2) == [False]


def test_a_random_collator_resumes_exactly_and_leaves_the_trainers_generators_alone(rows):
    data, _ = rows

    def draws(_samples):
        return random.random(), np.random.rand()

    before = np.random.get_state()[1].tolist()
    with data.loader(4, collate_fn=draws) as loader, data.loader(4, collate_fn=draws) as resumed:
        batches = iter(loader)
        first = next(batches)
        resumed.load_state_dict(loader.state_dict())
        rest = list(batches)
        assert list(resumed) == rest
        assert len({first, *rest, *loader}) == 6
    assert before == np.random.get_state()[1].tolist()


@pytest.mark.parametrize("option", [{"pack": 8}, {"pad_to": 8}, {"device": "cuda"}], ids=lambda it: next(iter(it)))
def test_what_cannot_go_with_it_is_refused_by_name(rows, option):
    with pytest.raises(ValueError, match=f"collate_fn .*{next(iter(option))}"):
        rows[0].loader(4, collate_fn=plain, **option)
