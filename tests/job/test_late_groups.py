"""A loader that is used before the process group exists still finds its rank."""

import json
import subprocess
import sys

import pytest

import shardfeed
from tests.examples.launching import ON_THIS_CPU
from tests.support.cluster import free_port

FIT = """
import json, pathlib, sys, lightning, torch, shardfeed

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        seen.extend(batch.ids.tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

with shardfeed.connect() as feed:
    loader, seen = feed.dataset("numbers").loader(10, job=sys.argv[1]), []
    before, _, _ = len(loader), loader.peek(), loader.state_dict()
    held = iter(loader)
    next(held)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
    trainer.fit(Model(), loader)
    pathlib.Path(str(trainer.global_rank)).write_text(json.dumps([before, len(loader), seen]))
    trainer.strategy.barrier()
    torch.distributed.destroy_process_group()
    assert loader.state_dict()["order"]["world_size"] == 2
"""


def test_a_loader_that_was_used_before_lightnings_ddp_fit_shares_out_the_epoch(cluster, numbers, name, tmp_path):
    pytest.importorskip("lightning")
    (tmp_path / "fit.py").write_text(FIT)
    environment = cluster.client_environment() | ON_THIS_CPU | {"MASTER_PORT": str(free_port())}
    subprocess.run([sys.executable, "fit.py", name], cwd=tmp_path, env=environment, check=True, timeout=170)
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first[:2] == second[:2] == [11, 6]
    assert sorted(first[2] + second[2]) == list(range(101))


@pytest.fixture
def become_rank_1_of_2():
    distributed = pytest.importorskip("torch.distributed")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    yield lambda: distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    distributed.destroy_process_group()


def test_an_iterator_that_began_before_the_group_stops_and_the_next_has_the_rank(numbers, become_rank_1_of_2):
    loader = numbers.loader(10)
    early = iter(loader)
    next(early)
    become_rank_1_of_2()
    with pytest.raises(shardfeed.ConflictError, match="init_process_group"):
        next(early)
    assert next(iter(loader)).ids.tolist() == numbers.loader(10, rank=1, world_size=2, epoch=1).peek().ids.tolist()


def test_a_state_that_was_loaded_before_the_group_is_checked_against_it(numbers, become_rank_1_of_2):
    loader = numbers.loader(10, wrap=True)
    loader.load_state_dict(loader.state_dict())
    become_rank_1_of_2()
    with pytest.raises(shardfeed.ConflictError, match=r"global batch .* was 10 and is now 20"):
        next(iter(loader))
