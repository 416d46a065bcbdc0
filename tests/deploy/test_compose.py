"""docker-compose.yml and the Dockerfile, with no Docker engine: their own commands run here as processes."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
import yaml

from shardfeed_services.runtime.security import resolve
from shardfeed_services.runtime.settings import Security
from tests.support.cluster import Process, clean_environment, free_port, wait_until
from tests.support.installing import REPOSITORY, install

SECRET = "0123hush"
DOCKERFILE = [
    (instruction, rest)
    for instruction, _, rest in (
        line.partition(" ") for line in (REPOSITORY / "deploy/Dockerfile").read_text().split("\n")
    )
    if instruction.isupper()
]
SERVERS = ["coordinator", "worker-1", "worker-2"]


def configuration(**variables):
    """The services, as Compose itself understands the file."""
    if shutil.which("docker-compose"):
        command = ["docker-compose"]
    elif (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    ):
        command = ["docker", "compose"]
    else:
        pytest.skip("Docker Compose is not installed")
    command += ["--env-file", os.devnull, "--profile", "trainer", "config"]
    result = subprocess.run(command, cwd=REPOSITORY, env=clean_environment(**variables), capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr)
    return yaml.safe_load(result.stdout.replace("$$", "$"))["services"]


def test_it_has_no_default_token(tmp_path):
    with pytest.raises(ValueError, match="SHARDFEED_TOKEN"):
        configuration(SHARDFEED_DATA=tmp_path)


def test_it_exposes_no_more_than_it_must(tmp_path):
    services = configuration(SHARDFEED_DATA=tmp_path, SHARDFEED_TOKEN=SECRET)
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for service in services.values():
        assert service.get("user", dict(DOCKERFILE)["USER"]).split(":")[0] not in ("0", "root")
        assert SECRET not in str([service.get("command"), service.get("healthcheck")])
    for name in SERVERS[1:]:
        (data,) = [volume for volume in services[name]["volumes"] if volume["type"] == "bind"]
        assert (data["source"], data["read_only"]) == (str(tmp_path), True)


def test_every_advertised_address_is_right_on_the_host_and_in_the_containers(tmp_path):
    services = configuration(SHARDFEED_DATA=tmp_path, SHARDFEED_TOKEN=SECRET)
    published = {f"{port['host_ip']}:{port['published']}": port["target"] for port in services.pop("network")["ports"]}
    assert {service["network_mode"] for service in services.values()} == {"service:network"}
    for name in SERVERS:
        settings = services[name]["environment"]
        address = settings.get("SHARDFEED_ADVERTISE") or services["trainer"]["environment"]["SHARDFEED_ADDRESS"]
        assert published[address] == int(settings["SHARDFEED_PORT"]) == int(address.split(":")[1])
        assert settings["SHARDFEED_HOST"] == "0.0.0.0"
        resolve(Security(settings["SHARDFEED_TOKEN"], plaintext=settings["SHARDFEED_PLAINTEXT"] == "true"), "0.0.0.0")


def build_image(root):
    """Follows the Dockerfile with `root` standing for /. Gives the folder of the installed programs."""
    allowed = [line[1:] for line in (REPOSITORY / ".dockerignore").read_text().split() if line.startswith("!")]
    for *sources, target in (shlex.split(rest) for instruction, rest in DOCKERFILE if instruction == "COPY"):
        for source in sources:
            assert source in allowed
            path = root / target.lstrip("/") / (source if target.endswith("/") else "")
            path.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (REPOSITORY / source).is_dir() else shutil.copy)(REPOSITORY / source, path)
    (step,) = [shlex.split(rest) for instruction, rest in DOCKERFILE if instruction == "RUN" and "pip install" in rest]
    return install(root / "usr", *(word.replace("/opt", f"{root}/opt") for word in step[step.index("install") + 1 :]))


@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
def test_the_services_own_commands_make_a_cluster_that_the_trainer_reads(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/train.npy", np.zeros((50, 2)))
    ports = set(re.findall(r"\$\{(\w+_PORT)", (REPOSITORY / "docker-compose.yml").read_text()))
    services = configuration(
        SHARDFEED_DATA=tmp_path / "data", SHARDFEED_TOKEN=SECRET, **{p: free_port() for p in ports}
    )
    assert (REPOSITORY / services["network"]["build"]["dockerfile"]).is_file()
    programs = build_image(tmp_path)

    def rooted(word):
        return f"{tmp_path}{word}" if word.startswith(("/data", "/opt")) else word

    def environment(name):
        image = dict(pair.split("=") for pair in dict(DOCKERFILE)["ENV"].replace("/state", "state").split())
        own = {"PATH": f"{programs}:{os.environ['PATH']}", "SHARDFEED_HOST": "127.0.0.1", "LC_ALL": "C"}
        return clean_environment(**image | services[name]["environment"] | own)

    def healthy(name):
        kind, *check = services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        return not subprocess.run(command, env=environment(name), capture_output=True).returncode

    assert not healthy("worker-1")
    with ExitStack() as stack:
        processes = {}
        for name in ["redis", *SERVERS]:
            entrypoint = [] if name == "redis" else yaml.safe_load(dict(DOCKERFILE)["ENTRYPOINT"])
            command = [*entrypoint, *map(rooted, services[name]["command"])]
            ready = "Ready to accept" if name == "redis" else "is listening"
            processes[name] = Process(name, command, environment(name), tmp_path / name, ready)
            stack.callback(processes[name].kill)
        for name, process in processes.items():
            process.wait_ready()
            wait_until(lambda name=name: healthy(name), f"{name} to be healthy")
        trainer = [*map(rooted, services["trainer"]["entrypoint"]), "train.npy"]
        output = subprocess.check_output(trainer, env=environment("trainer"), cwd=tmp_path, text=True)
    assert re.findall(r"epoch (\d): 50 of 50", output) == ["0", "1"]
    assert not any(SECRET in process.output() for process in processes.values())
