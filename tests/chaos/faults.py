"""The faults. Each is a block: the harm is done on entering it, and mended on leaving it."""

import threading
import urllib.request
from contextlib import ExitStack, contextmanager

from tests.chaos.network import silenced
from tests.support.cluster import wait_until


@contextmanager
def killed(process):
    process.kill()
    yield
    process.start()


@contextmanager
def terminated(process):
    process.terminate()
    yield
    assert process.wait() == 0, f"{process.name} did not end cleanly on SIGTERM"
    process.start()


@contextmanager
def frozen(*processes):
    for process in processes:
        process.freeze()
    yield
    for process in processes:
        process.thaw()


@contextmanager
def slowed(process):
    """It runs for a tenth of the time."""
    over = threading.Event()

    def stutter():
        while not over.wait(0.05):
            with frozen(process):
                over.wait(0.45)

    thread = threading.Thread(target=stutter, daemon=True)
    thread.start()
    yield
    over.set()
    thread.join()


@contextmanager
def all_killed(processes):
    with ExitStack() as stack:
        for process in processes:
            stack.enter_context(killed(process))
        yield


@contextmanager
def emptied(cluster):
    cluster.redis.kill()
    yield
    cluster.empty_redis()


@contextmanager
def drained(cluster, worker):
    def ask(method):
        url = f"http://{cluster.coordinators[0].http_address}/v1/workers/{worker.name}/drain"
        request = urllib.request.Request(url, method=method, headers={"Authorization": f"Bearer {cluster.token}"})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30):
                return True
        except OSError:
            return False

    wait_until(lambda: ask("POST"), "a drain")
    yield
    wait_until(lambda: ask("DELETE"), "the end of a drain")


def cut(host, others):
    return silenced([pair for other in others for pair in ((host, other), (other, host))])


def choose(random, cluster, ranks, bystander, hosts, hub):
    """One to three faults that come together, as (name, target, block), each on another part of the cluster.

    The first worker, the first coordinator and the ranks are never killed, so that a leak in them has time to show.
    """
    workers, coordinators = cluster.workers, cluster.coordinators
    worker, mortal, rank = random.choice(workers), random.choice(workers[1:]), random.choice(ranks)
    coordinator, here, trainers = random.choice(coordinators), hosts[worker.name], [hosts[it.name] for it in ranks]
    of_workers = [
        ("worker killed", mortal.name, killed(mortal)),
        ("worker terminated", mortal.name, terminated(mortal)),
        ("all workers but one killed", "", all_killed(workers[1:])),
        ("worker frozen", worker.name, frozen(worker)),
        ("all workers frozen", "", frozen(*workers)),
        ("worker slowed", worker.name, slowed(worker)),
    ]
    of_control = [
        ("coordinator killed", coordinators[1].name, killed(coordinators[1])),
        ("coordinator frozen", coordinator.name, frozen(coordinator)),
        ("all coordinators frozen", "", frozen(*coordinators)),
        ("Redis killed", "", killed(cluster.redis)),
        ("Redis frozen", "", frozen(cluster.redis)),
        ("Redis emptied", "", emptied(cluster)),
        ("worker drained", worker.name, drained(cluster, worker)),
    ]
    of_network = [
        ("worker cut off", worker.name, cut(here, [hub, *trainers])),
        ("worker cut from coordinators", worker.name, cut(here, [hub])),
        ("worker cut from a rank", f"{worker.name}, {rank.name}", cut(here, [hosts[rank.name]])),
        ("worker's replies lost", worker.name, silenced([(here, trainer) for trainer in trainers])),
        ("rank cut from coordinators", rank.name, cut(hosts[rank.name], [hub])),
    ]
    of_trainers = [("rank frozen", rank.name, frozen(rank)), ("another job's trainer killed", "", killed(bystander))]
    parts = random.sample([of_workers, of_control, of_network, of_trainers], random.choice([1, 2, 2, 3]))
    faults = [random.choice(part) for part in parts]
    # A drain needs the coordinator to know the worker, so it begins first and ends last.
    return sorted(faults, key=lambda fault: fault[0] != "worker drained")
