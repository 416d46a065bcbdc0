"""Real DeviceMeshes, as rank 5 of 8 sees them. Torch's fake backend stands for the other ranks."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import gc, json
from unittest import mock
import torch, torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from shardfeed.job.ranks import place

def position(group=None):
    try:
        found = place(process_group=group)
    except ValueError as error:
        return str(error)
    return [found.rank, found.world_size]

def mesh(**sizes):
    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))

def detected(_):
    gc.collect()
    return position()

def searches(_):
    position()
    with mock.patch.object(gc, "get_referrers", wraps=gc.get_referrers) as search:
        return [position(), search.call_count]

dist.init_process_group("fake", rank=5, world_size=8, store=FakeStore())
gc.freeze()  # so that collecting is quick
print(json.dumps({
    "hybrid sharding": detected(mesh(dp_replicate=2, dp_shard=4)),
    "tp of one": detected(mesh(data_parallel=8, tensor_parallel=1)),
    "tp": detected(mesh(dp=4, tp=2)),
    "tp alone": detected(mesh(tp=8)),
    "lightning's tp": detected(mesh(data_parallel=2, tensor_parallel=4)),
    "pipeline": detected(mesh(pp=2, dp=4)),
    "unnamed": detected(init_device_mesh("cpu", (8,))),
    "whole mesh given": position(mesh(dp=4, tp=2)),
    "two data dimensions given": position(mesh(dp_replicate=2, tp=2, dp_shard=2)),
    "tp given": position(mesh(tp=8)),
    "unnamed given": position(init_device_mesh("cpu", (8,))),
    "unknown names given": position(mesh(x=4, y=2)),
    "foreign given": position(DeviceMesh("cpu", [0, 1])),
    "fsdp's own": detected(fully_shard(torch.nn.Linear(8, 8))),
    "fsdp by any name": detected(fully_shard(torch.nn.Linear(8, 8), mesh=mesh(nodes=2, gpus=4))),
    "asked again": searches(fully_shard(torch.nn.Linear(8, 8))),
    "part given": position((kept := mesh(tp=2, rows=4))["rows"]),
    "world given": position(dist.group.WORLD),
}))
"""


@pytest.fixture(scope="module")
def found():
    if not find_spec("torch"):
        pytest.skip("needs torch")
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=170))


@pytest.mark.parametrize("case", ["hybrid sharding", "tp of one", "fsdp's own", "fsdp by any name", "world given"])
def test_where_every_rank_reads_other_data_the_global_rank_stands(found, case):
    assert found[case] == [5, 8]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("tp", "{'dp': 4, 'tp': 2}, whose dimension 'tp' divides the model"),
        ("tp alone", "'tp' divides the model"),
        ("lightning's tp", "'tensor_parallel' divides the model"),
        ("pipeline", "'pp' divides the model"),
        ("unnamed", "dimension 0 may divide the model"),
        ("unknown names given", "'x' may divide the data or the model"),
        ("foreign given", "not in the mesh"),
    ],
)
def test_ranks_that_may_need_the_same_batch_are_refused(found, case, cause):
    assert cause in found[case]
    assert "process_group" in found[case]


@pytest.mark.parametrize(
    ("case", "position"),
    [
        ("whole mesh given", [2, 4]),
        ("two data dimensions given", [3, 4]),
        ("tp given", [0, 1]),
        ("unnamed given", [5, 8]),
        ("part given", [1, 4]),
    ],
)
def test_a_mesh_as_process_group_gives_the_data_parallel_position(found, case, position):
    assert found[case] == position


def test_asking_again_does_not_walk_the_heap_again(found):
    assert found["asked again"] == [[5, 8], 0]
