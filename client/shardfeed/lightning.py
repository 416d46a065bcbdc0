"""Keeps Lightning's count of epochs and steps true to the loader that it trains on.

Lightning measures one epoch for all, and guesses from its counters where a checkpoint was taken. Both can be wrong, and
it then skips or repeats data. No public hook runs early enough to prevent that, and an entry point would load into
every Trainer of the environment. So a loader finds the fit loop that calls it, and follows that one loop's
`setup_data`, which runs before the fit and before each epoch. Nothing here imports Lightning.
"""

from __future__ import annotations

import inspect
import logging
import math
from typing import Any

from shardfeed.errors import ConflictError
from shardfeed.loader.traversal import Traversal

log = logging.getLogger("shardfeed")

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_NEEDED = (
    "_combined_loader_states_to_load",
    "_data_fetcher",
    "_last_train_dl_reload_epoch",
    "_load_combined_loader_states",
    "_loaded_from_state_dict",
    "restarted_mid_epoch",
)


def follow_calling_trainer() -> None:
    """Does nothing unless the caller is a Trainer that is setting up a loader to train on."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "setup_data" and frame.f_globals.get("__name__") in _FIT_LOOPS):
        frame = frame.f_back
    loop = frame.f_locals.get("self") if frame else None
    if loop is None or isinstance(loop.setup_data, _Follower) or not _loaders(loop):
        return
    if all(hasattr(loop, name) for name in _NEEDED):
        loop.setup_data = follower = _Follower(loop)
        follower.settle_checkpoint()
    elif loop.trainer.ckpt_path:
        log.warning(
            "This Lightning's counters cannot be checked against the loader, so resuming may skip or repeat data; "
            "use Lightning 2.5 or 2.6"
        )


class _Follower:
    """Stands in for one fit loop's `setup_data`."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._setup_data = loop.setup_data
        self._moved = False  # the epoch is no longer the one for which `train_dataloader` was called

    def __call__(self) -> None:
        loop = self._loop
        if self._moved:
            loop._last_train_dl_reload_epoch, self._moved = -math.inf, False
        self._setup_data()
        if not _loaders(loop):
            return
        self.settle_checkpoint()
        if self._moved:  # Lightning calls again before the epoch, and may then ask for other loaders
            return
        if loop.restarting and loop._combined_loader_states_to_load:
            loop._load_combined_loader_states()
            iter(loop._data_fetcher)
        _size_epoch(loop)

    def settle_checkpoint(self) -> None:
        """Brings counters that were just loaded to a form that Lightning reads rightly: before an epoch, or in one."""
        loop = self._loop
        if not loop._loaded_from_state_dict:
            return
        loop._loaded_from_state_dict = False
        epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
        steps, epoch = batches.current, epochs.processed
        if steps.ready > steps.processed:  # saved on an exception, within a step that is now to be taken again
            batches.is_last_batch = False
        if epochs.started > epoch:
            # After the last step's own hooks, Lightning has validation or the epoch's end still to run.
            if batches.is_last_batch and steps.completed < steps.processed:
                _stand_before(loop, epoch + 1)
            else:
                _stand_within(loop, epoch)
        elif epochs.ready == epoch and steps.ready and not batches.is_last_batch:  # stopped early, and counted as done
            _stand_within(loop, epoch - 1)
        else:
            _stand_before(loop, epoch)
        self._moved = epochs.processed != epoch


def _loaders(loop: Any) -> dict[int, Traversal]:
    """The train loaders that are ours, by their place among all."""
    loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", ())
    found = (getattr(loader, "_traversal", None) for loader in loaders)
    return {place: each for place, each in enumerate(found) if isinstance(each, Traversal)}


def _count(tracker: Any, begun: int, processed: int, completed: int) -> None:
    tracker.ready = tracker.started = begun
    tracker.processed, tracker.completed = processed, completed


def _stand_before(loop: Any, epoch: int) -> None:
    inner, batches = loop.epoch_loop, loop.epoch_loop.batch_progress
    for tracker in loop.epoch_progress.current, loop.epoch_progress.total:
        _count(tracker, epoch, epoch, epoch)
    inner._batches_that_stepped += batches.current.processed - batches.current.completed  # the loggers' step
    _count(batches.total, *[batches.total.processed] * 3)
    batches.reset_on_run()
    # The outer loop's own setter would keep it restarting under max_steps.
    loop._restarting = loop._resuming_from_checkpoint = inner.restarting = False
    loop._combined_loader_states_to_load = []


def _stand_within(loop: Any, epoch: int) -> None:
    batches = loop.epoch_loop.batch_progress
    for tracker in loop.epoch_progress.current, loop.epoch_progress.total:
        _count(tracker, epoch + 1, epoch, epoch)
    done = batches.total.processed
    _count(batches.total, done, done, done - (batches.current.processed - batches.current.completed))
    loop.epoch_loop.val_loop.batch_progress.reset_on_run()  # a validation that was cut off starts again
    loop.restarting = True
    # They may be loaded already, but into loaders that are about to be replaced.
    loop._combined_loader_states_to_load = loop._combined_loader_states_to_load or loop._combined_loader._state_dicts()


def _size_epoch(loop: Any) -> None:
    """Gives Lightning the length of the epoch that comes now, in each place where it keeps one."""
    trainer, combined, fetcher = loop.trainer, loop._combined_loader, loop._data_fetcher
    if fetcher is None or math.isinf(loop.max_batches):
        return
    alone, limit = len(combined.flattened) == 1, trainer.limit_train_batches
    steps = loop.epoch_loop.batch_progress.current
    for place, traversal in _loaders(loop).items():
        traversal.position.set_epoch(loop.epoch_progress.current.processed)
        if alone and loop.restarting:
            _match_step(traversal, steps)
        length = traversal.end()
        combined.limits[place] = min(length, limit) if isinstance(limit, int) else max(1, int(length * limit))
    loop.max_batches = fetcher.length = combined.limits[0] if alone else len(combined)
    fetcher.done = loop.restarting and steps.processed >= loop.max_batches
    if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch is not None:
        trainer.val_check_batch = max(1, int(loop.max_batches * trainer.val_check_interval))


def _match_step(traversal: Traversal, steps: Any) -> None:
    position = traversal.position.cursor
    if position.step == steps.ready > steps.processed:
        traversal.step_back()
    elif position.step < steps.processed:
        raise ConflictError(
            f"the checkpoint has taken {steps.processed} steps of epoch {position.epoch}, but has the loader at step "
            f"{position.step}; expected one saved while training on this loader. Resume from an epoch's end instead"
        )
