"""How code reaches a worker, who may send it, and what its failures cost."""

import hashlib
import importlib
import linecache
import os
import sys
import threading
import time
import types

import pytest

from shardfeed import transforms as T
from shardfeed.errors import AccessError, DataError, LimitError, ShardfeedError, UnavailableError
from shardfeed.transforms import code
from shardfeed.v1 import transform_pb2, worker_pb2
from shardfeed.v1.worker_pb2_grpc import WorkerStub
from shardfeed_services.worker.read.batch_stream import _complete
from shardfeed_services.worker.transforms.plugins import functions
from shardfeed_services.worker.transforms.processor import Input, Processor
from tests.functions.test_stages import batch_of
from tests.support.cluster import wait_until


@pytest.fixture
def numbers(remote, corpus):
    return remote.register(corpus.table(n=range(6)))


def run_cell(text, namespace):
    """As IPython does: the text is in no file."""
    name = f"<cell {hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)


def test_an_edited_cell_takes_effect_and_leaves_earlier_loaders_as_they_were(numbers):
    cells = {"__name__": "__main__"}
    run_cell("K = 1\nclass Add:\n    def __call__(self, n):\n        return n + K\n", cells)
    with numbers.loader(6, shuffle=False, transform={"n": cells["Add"]()}) as earlier:
        run_cell("K = 10", cells)
        assert batch_of(numbers, transform={"n": cells["Add"]()})["n"][0] == 10
        run_cell("class Add:\n    def __call__(self, n):\n        return n - K\n", cells)
        assert batch_of(numbers, transform={"n": cells["Add"]()})["n"][0] == -10
        assert earlier.peek()["n"][0] == 1


def test_a_module_beside_the_script_is_found_and_its_edits_take_effect(numbers, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "amount").write_text("5")
    for factor in (2, 30):
        (tmp_path / "my_steps.py").write_text(f"def step(n):\n    return n + int(open('amount').read()) * {factor}\n")
        module = importlib.import_module("my_steps")
        assert batch_of(numbers, transform={"n": module.step})["n"][0] == 5 * factor
        del sys.modules["my_steps"]


def test_an_exception_shows_the_users_traceback_and_the_samples_key(remote, corpus):
    folder, files, _ = corpus.pictures(4)
    cells = {"__name__": "__main__"}
    run_cell("def inner(label):\n    return 1 // (1 - label)\ndef outer(label):\n    return inner(int(label))\n", cells)
    photos, transform = remote.register(folder), {"label": cells["outer"]}
    with pytest.raises(DataError) as raised:
        batch_of(photos, transform=transform)
    for words in (files[2].name, "line 4, in outer", "return 1 // (1 - label)", "ZeroDivisionError"):
        assert words in str(raised.value)
    assert "runner.py" not in str(raised.value)
    assert batch_of(photos[::-1], transform=transform, on_error="mask").valid.tolist() == [False, False, True, True]


def test_a_crash_costs_the_loader_an_error_that_names_the_sample(cluster, numbers):
    with pytest.raises(ShardfeedError, match=r"ended its process twice \(exit status 3\) on sample 4 \(key"):
        batch_of(numbers, transform={"n": lambda n: os._exit(3) if n == 4 else n}, on_error="mask")
    assert batch_of(numbers, transform={"n": lambda n: -n})["n"][5] == -5
    cluster.workers[0].assert_alive()


def test_a_hang_holds_up_no_other_loader_and_its_process_is_ended(remote, numbers, corpus, tmp_path):
    note = tmp_path / "pid"

    def hang(n):
        if n == 4:
            note.write_text(f"{os.getpid()}")
            time.sleep(600)
        return n

    def read():
        with pytest.raises(UnavailableError, match="hang for these rows, which may hang") as raised:
            batch_of(numbers, transform={"n": hang}, timeout=4)
        errors.append(raised.value)

    photos, errors = remote.register(corpus.pictures(2)[0]), []
    batch_of(numbers[:1], transform={"n": hang})
    (thread := threading.Thread(target=read)).start()
    pid = wait_until(lambda: note.exists() and note.read_text())
    assert len(photos.get([0, 1])["image"]) == 2
    assert os.path.exists(f"/proc/{pid}") or sys.platform != "linux"
    thread.join()
    assert errors
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the process to end")


def test_a_missing_module_is_named(numbers, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    exec("def step(n):\n    return n", vars(module))
    with pytest.raises(ValueError, match="step needs the module 'only_here', which this worker lacks"):
        numbers.loader(2, transform={"n": module.step})


def test_another_python_is_refused(numbers, monkeypatch):
    monkeypatch.setattr(code, "PYTHON", "cpython 3.4")
    with pytest.raises(ValueError, match=r"sent from cpython 3\.4, but this worker runs cpython 3\.1"):
        numbers.loader(2, transform={"n": abs})


def test_an_object_that_is_too_large_or_cannot_be_pickled_is_named(numbers, monkeypatch):
    table, lock = bytes(1 << 20), threading.Lock()

    def look_up(n):
        return table[n]

    def guarded(n):
        return lock.locked()

    with pytest.raises(TypeError, match=r"guarded cannot be sent.*lock"):
        numbers.loader(2, transform={"n": guarded})
    assert batch_of(numbers, transform={"n": look_up})["n"].tolist() == [0] * 6
    monkeypatch.setattr(code, "MAX_CODE_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="look_up takes more than 1,048,576 bytes"):
        numbers.loader(2, transform={"n": look_up})
    monkeypatch.setattr(functions, "MAX_CODE_BYTES", 10)
    with pytest.raises(LimitError, match="more than 10 bytes"):
        functions.Functions(allowed=True).put([bytes(6)] * 2)


def test_the_read_only_token_can_neither_send_code_nor_run_what_was_sent(cluster, numbers):
    sent = code.Code(lambda sample: {"n": -sample["n"]})
    assert batch_of(numbers, transform=T.Map(sent))["n"][1] == -1
    with cluster.connect(cluster.read_token) as reader:
        data = reader.dataset(numbers.name)
        assert batch_of(data, transform=T.On("n", to="m"))["m"][1] == 1
        with pytest.raises(AccessError, match="needs the admin token"):
            batch_of(data, transform=T.Map(sent))
        connection = data._cluster.connection
        with pytest.raises(AccessError, match="admin"), connection.at(cluster.workers[0].address, WorkerStub) as worker:
            worker.PutCode(iter([worker_pb2.CodePiece(data=sent.data)]))
    # A stream reads with the worker's own token.
    stage = transform_pb2.Transform(fields=["n"], map={"digest": sent.digest})
    with pytest.raises(ValueError, match="cannot call code that was sent"):
        _complete(worker_pb2.BatchSpec(transforms=[stage]), numbers.view, None)


def test_a_worker_without_the_flag_takes_no_code_and_is_passed_over(cluster, remote, corpus):
    plain = cluster.add_worker()
    try:
        numbers = remote.register(corpus.table(n=range(6)))
        with (
            pytest.raises(AccessError, match="--allow-code"),
            numbers._cluster.connection.at(plain.address, WorkerStub) as worker,
        ):
            worker.PutCode(iter([worker_pb2.CodePiece(data=code.Code(abs).data)]))
        for _ in range(3):
            assert batch_of(numbers, transform={"n": lambda n: -n})["n"][1] == -1
    finally:
        plain.terminate()
        plain.wait()
        cluster.workers.remove(plain)
    call = transform_pb2.Operation(call={"digest": "any"})
    with Processor(1, 0) as processor, pytest.raises(AccessError, match="--allow-code"):
        processor.compile([Input("data", "n", numbers.view.fields["n"], worker_pb2.VALUES)], [call])


def test_no_code_is_kept_in_redis(cluster, numbers):
    secret = "a text that only the function holds"
    with numbers.loader(6, transform=T.Map(lambda _: {"x": secret})) as loader:
        assert [batch["x"] for batch in loader] == [[secret] * 6]
    written = b"".join(file.read_bytes() for file in cluster.redis.folder.glob("appendonlydir/*"))
    assert numbers.name.encode() in written
    assert secret.encode() not in written
