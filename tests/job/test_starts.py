"""Which ranks are compared for where they started, across restarts."""

import pytest

from shardfeed.v1 import jobs_pb2 as pb
from shardfeed_services.coordinator.jobs.lockstep import judge


def status(rank, epoch, joined, seen, follows=0):
    ticket = pb.Ticket(rank=rank, joined=joined, follows=follows)
    return pb.RankStatus(ticket=ticket, seen=seen, stretches=[pb.Stretch(first_epoch=epoch, epoch=epoch, step=9)])


@pytest.mark.parametrize(
    "ranks",
    [
        pytest.param([status(0, 3, 20, 30, follows=10), status(1, 0, 1, 10)], id="the other has not restarted yet"),
        pytest.param([status(0, 3, 20, 30, follows=10), status(1, 0, 1, 30)], id="one restarted alone"),
        pytest.param([status(0, 3, 20, 30, follows=10), status(1, 0, 21, 30)], id="the other is late for both"),
        pytest.param([status(0, 5, 20, 30, follows=19), status(1, 3, 12, 30, follows=10)], id="one restarted again"),
        pytest.param([status(0, 0, 1, 10), status(1, 3, 20, 30)], id="one never joined before the restart"),
        pytest.param([status(0, 3, 20, 30, follows=20), status(1, 0, 21, 30, follows=21)], id="the job was lost"),
    ],
)
def test_restarts_raise_no_alarm(ranks):
    assert judge("job", ranks) is None


def test_the_odd_one_out_of_a_common_restart_is_named():
    ranks = [status(rank, 7 * (rank != 2), 20 + rank, 30, follows=10) for rank in range(4)]
    assert judge("job", ranks).reason.startswith("rank 2 of job 'job' started at step 0 of epoch 0 and rank 3")
