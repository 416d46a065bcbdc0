"""Lightning's own checkpoints and reloading, with no code that knows of the loader."""

import importlib
import itertools

import numpy as np
import pytest

import shardfeed
from tests.support.corpus import Corpus

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")

pytestmark = [
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),  # Lightning's use of torch
    pytest.mark.filterwarnings("ignore:.*callbacks used to create the checkpoint"),
    pytest.mark.filterwarnings("ignore:Checkpoint directory .* is not empty|The dirpath has changed"),
    pytest.mark.filterwarnings("ignore:.*(without a model|no last checkpoint)"),  # from OnExceptionCheckpoint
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


class Estimating(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0  # sets the loader up before the counters are restored
        return super().configure_optimizers()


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
        (EPOCH_END, {"max_steps": 12}, [4, 8]),
        (EPOCH_END, {"max_steps": 12, "limit_val_batches": 0}, [4]),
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


def saving(folder, when=EACH_STEP):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


@pytest.mark.parametrize("goal", [{"max_steps": 12}, {"max_epochs": 3}])
@pytest.mark.parametrize(
    ("done", "reload", "kind"), [(4, 0, Recorder), (6, 1, Recorder), (6, 1, Estimating), (10, 0, Recorder)]
)
def test_a_fit_that_max_steps_ended_goes_on_from_its_next_step(data, tmp_path, goal, done, reload, kind):
    def model():
        return kind(lambda _: data[:14].loader(4), lambda: data[14:16].loader(2))

    stopped = fit(model(), max_steps=done, saver=saving(tmp_path, EPOCH_END))
    stopped.trainer.save_checkpoint(tmp_path / "after.ckpt", weights_only=False)
    for name in "after", f"step={done}":
        resumed = fit(model(), tmp_path / f"{name}.ckpt", reload_dataloaders_every_n_epochs=reload, **goal)
        assert resumed.steps == plain_loop(data[:14].loader(4, epoch=0), 3)[done:]
        assert [step for step in resumed.validated if step != "sanity"] == [step for step in (8, 12) if step > done]


@pytest.mark.parametrize("goal", [{"max_steps": 12}, {"max_epochs": 3}])
@pytest.mark.parametrize("kind", [Recorder, Estimating])
def test_a_fit_can_be_resumed_again_and_again(data, tmp_path, goal, kind):
    expected, checkpoint = plain_loop(data[:14].loader(4), 3), None
    for done, following in itertools.pairwise([0, 2, 4, 5, 8, 11, 12]):
        model = kind(lambda _: data[:14].loader(4))
        fit(model, checkpoint, saving(tmp_path / str(done)), limit_val_batches=0, **goal)
        assert model.steps == expected[done:], done
        checkpoint = tmp_path / str(done) / f"step={following}.ckpt"


@pytest.mark.parametrize("reload", [0, 1])
def test_epochs_of_different_lengths_are_read_whole_and_validated(sequences, tmp_path, reload):
    def model():
        return Recorder(lambda _: sequences.loader(max_tokens=100), lambda: sequences[:2].loader(2))

    expected = plain_loop(sequences.loader(max_tokens=100, epoch=0), 6)
    lengths = np.bincount([step[0] for step in expected])
    ends = lengths.cumsum().tolist()
    assert np.diff(lengths).min() < 0 < np.diff(lengths).max() and lengths.max() > lengths[0]
    goal = {"max_epochs": 6, "num_sanity_val_steps": 0, "reload_dataloaders_every_n_epochs": reload}
    whole = fit(model(), saver=saving(tmp_path), **goal)
    assert (whole.steps, list(whole.validated)) == (expected, ends)
    longer, shorter = ends[np.diff(lengths).argmax()], ends[np.diff(lengths).argmin()]
    for done in longer, longer + 2, shorter - 1, shorter:
        resumed = fit(model(), tmp_path / f"step={done}.ckpt", **goal)
        assert (resumed.steps, list(resumed.validated)) == (expected[done:], [end for end in ends if end > done])


def test_a_reloaded_loader_is_the_one_made_for_its_epoch(data, tmp_path):
    def model():
        return Recorder(lambda model: data[8 * model.current_epoch :][:8].loader(4, shuffle=False))

    goal = {"max_epochs": 3, "limit_val_batches": 0, "reload_dataloaders_every_n_epochs": 1}
    fit(model(), saver=saving(tmp_path), **goal)
    for done in 2, 3:
        resumed = fit(model(), tmp_path / f"step={done}.ckpt", **goal)
        assert [i for step in resumed.steps for i in step[3]] == list(range(4 * done, 24))


@pytest.mark.parametrize("limit", [2, 0.5])
def test_limit_train_batches_still_ends_each_epoch(data, tmp_path, limit):
    goal = {"max_steps": 6, "limit_val_batches": 0, "limit_train_batches": limit}
    expected = [step for step in plain_loop(data[:14].loader(4), 3) if step[2] < 2]
    assert fit(Recorder(lambda _: data[:14].loader(4)), saver=saving(tmp_path), **goal).steps == expected
    for done in 2, 3:
        resumed = fit(Recorder(lambda _: data[:14].loader(4)), tmp_path / f"step={done}.ckpt", **goal)
        assert resumed.steps == expected[done:]


@pytest.mark.parametrize("size", [2, 8])
def test_an_epoch_is_finished_and_validated_at_another_batch_size(data, tmp_path, size):
    first = fit(Recorder(lambda _: data[:24].loader(4)), saver=saving(tmp_path), max_steps=4, limit_val_batches=0)
    model = Recorder(lambda _: data[:24].loader(size), lambda: data[:2].loader(2))
    fit(model, tmp_path / "step=4.ckpt", max_epochs=2)
    for epoch in 0, 1:
        assert sorted(i for step in first.steps + model.steps if step[0] == epoch for i in step[3]) == list(range(24))
    assert [step for step in model.validated if step != "sanity"] == [4 + 8 // size, 4 + 32 // size]


@pytest.mark.parametrize("done", [4, 5, 7])
def test_a_step_that_an_exception_cut_off_is_taken_again(data, tmp_path, done):
    class Failing(Recorder):
        def training_step(self, batch):
            if self.global_step == done:
                raise MemoryError
            return super().training_step(batch)

    goal = {"max_epochs": 3, "limit_val_batches": 0}
    saver = [lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path, "failed"), saving(tmp_path, EPOCH_END)]
    with pytest.raises(MemoryError):
        fit(Failing(lambda _: data[:14].loader(4)), saver=saver, **goal)
    resumed = fit(Recorder(lambda _: data[:14].loader(4)), tmp_path / "failed.ckpt", **goal)
    assert resumed.steps == plain_loop(data[:14].loader(4, epoch=0), 3)[done:]
    with pytest.raises(shardfeed.ConflictError, match="global batch has changed"):
        fit(Recorder(lambda _: data[:14].loader(2)), tmp_path / "failed.ckpt", **goal)


def test_other_loaders_are_left_alone_and_their_checkpoints_within_an_epoch_refused(data, tmp_path):
    class Plain(Recorder):
        def training_step(self, batch):
            return self.weight.sum()

    model = Plain(lambda _: torch.utils.data.DataLoader(range(4)), lambda: data[:2].loader(2))
    fit(model, saver=saving(tmp_path), max_epochs=1)
    assert "setup_data" not in vars(model.trainer.fit_loop)
    with pytest.raises(shardfeed.ConflictError, match="taken 2 steps of epoch 0, but has the loader at step 0"):
        fit(Recorder(lambda _: data[:14].loader(4)), tmp_path / "step=2.ckpt", max_epochs=1, limit_val_batches=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_several_train_loaders_resume_under_either_package_name(data, tmp_path, package):
    package, seen = importlib.import_module(package), []

    class Both(package.LightningModule):
        def training_step(self, batch):
            seen.append([(each.epoch, each.step) for each in batch])

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)

    checkpoint = None
    for steps in 2, 3, 6:
        trainer = package.Trainer(accelerator="cpu", max_steps=steps, barebones=True)
        trainer.fit(Both(), [data[:8].loader(4), data[8:12].loader(2)], ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := tmp_path / "saved.ckpt", weights_only=False)
    assert seen == [[divmod(step, 2)] * 2 for step in range(6)]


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
