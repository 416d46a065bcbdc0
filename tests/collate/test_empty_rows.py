import shardfeed
from tests.support.corpus import Corpus


def test_a_source_that_gives_only_empty_rows_is_padded_beside_another(feed, tmp_path):
    corpus = Corpus(tmp_path, None)
    sources = [feed.register(corpus.table(tokens=rows)) for rows in ([[], [], [1]], [[2, 3]] * 3)]
    batch = shardfeed.mix(sources, [1, 1], by="samples").get([0, 1, 2, 3])
    assert sorted(batch["tokens"].tolist()) == [[0, 0], [0, 0], [2, 3], [2, 3]]
