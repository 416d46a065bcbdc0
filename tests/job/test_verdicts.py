"""Scripts of what ranks do, put through their ledgers and judged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.job.ledger import Ledger
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed_services.coordinator.jobs import lockstep
from shardfeed_services.coordinator.jobs.tenure import Contest, contest

ALL = "all"


def judge(*scripts, length=20, tickets=None):
    """Each rank's script is a list of (epoch, steps taken); the last reading is still in progress."""
    ranks = {}
    for rank, script in enumerate(scripts):
        ledger = Ledger(kept=100)
        for epoch, steps in script:
            ledger.begin(epoch, 0).step = length if steps == ALL else steps
            if steps == ALL:
                ledger.finish(0)
        report = ledger.take()
        ranks[rank] = report.status
        report.status.ticket.rank = rank
        if tickets:
            report.status.MergeFrom(tickets[rank])
    verdict = lockstep.judge("job", ranks.values())
    return verdict.reason if verdict else None


GUILTY = {
    "a look at one batch": ([(0, 1), (1, 5)], [(0, 5)], 0),
    "after the others have finished": ([(0, 1), (1, ALL)], [(0, ALL), (1, ALL)], 0),
    "in the middle of training": ([(0, ALL), (1, 1), (2, 4)], [(0, ALL), (1, 4)], 1),
    "long after, by a rank that is far ahead": (
        [*((epoch, 1 if epoch == 100 else ALL) for epoch in range(300))],
        [(epoch, ALL) for epoch in range(200)],
        100,
    ),
    "an early break": ([(0, 8), (1, 3)], [(0, 11)], 0),
    "among epochs that all cut short": (
        [(0, 1), *((epoch, 10) for epoch in range(1, 40))],
        [(epoch, 10) for epoch in range(39)],
        0,
    ),
}
INNOCENT = {
    "one is far ahead": ([(0, ALL), (1, ALL), (2, 5)], [(0, 2)]),
    "all break at one step": ([(0, 7), (1, 7), (2, 7)], [(0, 7), (1, 3)]),
    "one has fetched a batch ahead": ([(0, 7), (1, 7)], [(0, 8), (1, 8)]),
    "a sanity check": ([(0, 2), (1, ALL)], [(0, 3), (1, ALL)]),
    "a look, then set_epoch back": ([(0, 1), (0, 9)], [(0, ALL)]),
    "many looks, not yet set back": ([(epoch, 1) for epoch in range(6)], [(0, ALL)]),
    "two looks, then set_epoch back": ([(0, 1), (1, 1), (0, 9)], [(0, ALL), (1, ALL)]),
    "a look at an epoch that it had finished": ([(0, ALL), (0, 1), (1, 9)], [(0, ALL)]),
    "a warm-up that one has yet to come back from": ([(0, 4), (1, 4)], [(0, 4), (1, 4), (0, ALL)]),
    "every step taken without exhausting the iterator": ([(0, 20), (1, 20)], [(0, ALL), (1, ALL)]),
    "one breaks a step before the end": ([(0, 19), (1, ALL)], [(0, ALL), (1, ALL), (2, 3)]),
    "one stops for good": ([(0, 5)], [(0, ALL)]),
    "one leaves out a whole epoch": ([(0, ALL), (2, ALL)], [(0, ALL), (2, 1)]),
}


@pytest.mark.parametrize("case", GUILTY)
def test_a_rank_that_alone_skips_the_rest_of_an_epoch_is_named(case):
    culprit, other, epoch = GUILTY[case]
    assert judge(other, other, culprit).startswith(f"rank 2 of job 'job' abandoned epoch {epoch} ")


def test_a_look_is_caught_in_an_epoch_of_two_steps():
    assert "rank 0" in judge([(0, 1), (1, ALL)], [(0, ALL)], length=2)


@pytest.mark.parametrize("case", INNOCENT)
def test_innocent_ranks_are_left_alone(case):
    assert judge(*INNOCENT[case]) is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([1, 2, 5, 12, ALL])), min_size=1, max_size=5), st.data())
def test_ranks_that_run_one_program_at_any_pace_are_never_accused(script, data):
    def so_far():
        *done, (epoch, steps) = script[: data.draw(st.integers(1, len(script)))]
        return [*done, (epoch, data.draw(st.just(steps) | st.integers(0, 20 if steps == ALL else steps)))]

    assert judge(so_far(), so_far(), so_far()) is None


def test_what_a_rank_read_before_a_restart_is_no_evidence():
    restarted = pb.RankStatus(ticket=pb.Ticket(joined=100, successor=True), seen=101)
    scripts = [(0, 5), (1, 5)], [(0, ALL)]
    assert judge(*scripts, tickets=[restarted, pb.RankStatus(seen=99)]) is None
    assert judge(*scripts, tickets=[restarted, pb.RankStatus(seen=100.5)])


@pytest.mark.parametrize(
    ("now", "incumbent", "silent_seen", "outcome"),
    [
        (100.5, pb.RankStatus(seen=100.2), None, Contest.REFUSE),
        (100.5, pb.RankStatus(seen=99.9), None, Contest.WAIT),
        (103.5, pb.RankStatus(seen=99.9), None, Contest.TAKE_OVER),
        (100.0, pb.RankStatus(seen=99.9, left=True), None, Contest.TAKE_OVER),
        (110.0, pb.RankStatus(seen=50), 50, Contest.REFUSE),
        (9000.0, pb.RankStatus(seen=50), 50, Contest.TAKE_OVER),
    ],
)
def test_only_a_sign_of_life_since_a_newcomer_asked_keeps_it_out(now, incumbent, silent_seen, outcome):
    assert contest(now, 100.0, 0, {1: incumbent}, silent_seen) is outcome


def test_ranks_get_time_to_follow_the_first_that_changes_its_settings():
    def outcome(now, left=False):
        return contest(now, 100.0, 0, {0: pb.RankStatus(left=True), 1: pb.RankStatus(seen=now, left=left)}, None)

    assert [outcome(105), outcome(106, left=True), outcome(111)] == [Contest.WAIT, Contest.TAKE_OVER, Contest.REFUSE]


def test_a_ledger_stays_bounded_and_keeps_its_totals():
    ledger = Ledger(kept=10)
    for epoch in range(5000):
        tally = ledger.begin(epoch, 0)
        tally.step, tally.delivered = 4, 7
    report = ledger.take()
    assert sorted(record.epoch for record in report.epochs) == list(range(4990, 5000))
    assert (report.status.delivered, len(report.status.stretches)) == (35000, 32)
    assert [record.epoch for record in ledger.take().epochs] == [4999]


def test_a_reading_that_goes_on_where_the_last_stopped_adds_to_it():
    ledger = Ledger(kept=10)
    for first in (0, 4):
        tally = ledger.begin(0, first)
        tally.step, tally.delivered = first + 4, 8
        tally.bad.append("caf\udce9.jpg")
    (record,) = ledger.take().epochs
    assert (record.first_step, record.step, record.delivered, list(record.bad)) == (0, 8, 16, ["caf?.jpg"] * 2)
