"""Lightning's own checkpoints and reloading, with no code that knows of the loader."""

import itertools

import numpy as np
import pytest

from tests.support.corpus import Corpus

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

pytestmark = [
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),  # Lightning's use of torch
    pytest.mark.filterwarnings("ignore:.*callbacks used to create the checkpoint"),
]
ModelCheckpoint = lightning.pytorch.callbacks.ModelCheckpoint


class Recorder(lightning.LightningModule):
    def __init__(self, train, validation=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.train_dataloader = lambda: train(self)
        self.val_dataloader = lambda: validation() if validation else []
        self.steps, self.validated = [], {}

    def training_step(self, batch):
        self.steps.append((self.current_epoch, batch.epoch, batch.step, batch.ids.tolist()))
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated.setdefault("sanity" if self.trainer.sanity_checking else self.global_step, []).extend(batch.ids)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(model, checkpoint=None, saver=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", callbacks=saver, enable_checkpointing=bool(saver), **quiet, **options
    )
    trainer.fit(model, ckpt_path=checkpoint)
    return model


def plain_loop(loader, epochs):
    return [(epoch, epoch, batch.step, batch.ids.tolist()) for epoch in range(epochs) for batch in loader]


@pytest.fixture
def data(feed, pictures):
    return feed.register(pictures[0])


@pytest.fixture
def sequences(feed, tmp_path):
    return feed.register(Corpus(tmp_path, np.random.default_rng(1)).sequences(60)[0], dtype="int32")


EACH_STEP = {"every_n_train_steps": 1}
EPOCH_END = {"save_on_train_epoch_end": True}
VALIDATION_END = {"save_on_train_epoch_end": False}


@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.parametrize(
    ("when", "options", "resumes"),
    [
        (EACH_STEP, {"max_epochs": 3}, [1, 4, 5, 8]),
        (EACH_STEP, {"max_steps": 12}, [4, 5, 8]),
        (EACH_STEP, {"max_epochs": 3, "limit_val_batches": 0}, [4, 5]),
        (EPOCH_END, {"max_epochs": 3}, [4, 8]),
        (EPOCH_END, {"max_epochs": 3, "limit_val_batches": 0}, [4]),
        (VALIDATION_END, {"max_epochs": 3, "val_check_interval": 2}, [4, 6]),
        (VALIDATION_END, {"max_steps": 12}, [4]),
    ],
)
def test_no_epoch_is_skipped_repeated_or_empty(data, tmp_path, reload, when, options, resumes):
    train, held_out = data[:14], data[14:21]
    expected = plain_loop(train.loader(4), 3)
    options = options | {"reload_dataloaders_every_n_epochs": reload}

    def model():
        return Recorder(lambda _: train.loader(4, framework="torch"), lambda: held_out.loader(2, framework="torch"))

    whole = fit(model(), saver=ModelCheckpoint(tmp_path / "saved", "{step}", save_top_k=-1, **when), **options)
    assert whole.steps == expected
    if "limit_val_batches" not in options:
        every = options.get("val_check_interval", 4)
        assert len(whole.validated.pop("sanity")) == 4
        assert list(whole.validated) == list(range(every, 13, every))
    for done in resumes:
        resumed = fit(model(), tmp_path / "saved" / f"step={done}.ckpt", **options)
        assert resumed.steps == expected[done:], done
        assert [step for step in resumed.validated if step != "sanity" and step > done] == [
            step for step in whole.validated if step > done
        ]
        resumed.validated.pop("sanity", None)
        for ids in [*whole.validated.values(), *resumed.validated.values()]:
            assert sorted(ids) == list(range(14, 21))


def test_epochs_of_different_lengths_are_read_whole_when_loaders_are_reloaded(sequences, tmp_path, caplog):
    def loader(epoch):
        return sequences.loader(max_tokens=100, framework="torch", epoch=epoch)

    expected = plain_loop(loader(0), 8)
    lengths = [len(list(steps)) for _, steps in itertools.groupby(expected, lambda step: step[0])]
    assert max(lengths) > lengths[0]
    options = {"max_epochs": 8, "limit_val_batches": 0, "reload_dataloaders_every_n_epochs": 1}
    only = loader(0)
    assert fit(Recorder(lambda _: only), **options).steps == expected

    longest = sum(lengths[: np.argmax(lengths)])
    for when, done in (EPOCH_END, longest), ({"every_n_train_steps": longest + 2}, longest + 2):
        saver = ModelCheckpoint(tmp_path / str(done), "{step}", save_top_k=-1, **when)
        assert fit(Recorder(lambda model: loader(model.current_epoch)), saver=saver, **options).steps == expected
        checkpoint = tmp_path / str(done) / f"step={done}.ckpt"
        assert fit(Recorder(lambda model: loader(model.current_epoch)), checkpoint, **options).steps == expected[done:]
    assert "unfinished" not in caplog.text

    fit(Recorder(lambda _: loader(0)), max_epochs=8, limit_val_batches=0)
    assert "set reload_dataloaders_every_n_epochs=1" in caplog.text


def test_a_batch_that_lightning_rebuilt_says_what_it_lost(data):
    class Counter(Recorder):
        def training_step(self, batch):
            self.steps.append(int((batch["valid"] if isinstance(batch, dict) else batch.valid).sum()))
            return self.weight.sum()

    loader = data[:6].loader(4, last_batch="fill", framework="torch")
    options = {"max_epochs": 1, "limit_val_batches": 0, "precision": "64-true"}
    with pytest.raises(AttributeError, match=r"no 'valid'.*loader\.map"):
        fit(Counter(lambda _: loader), **options)
    assert fit(Counter(lambda _: loader.map(lambda batch: {**batch, "valid": batch.valid})), **options).steps == [4, 2]
