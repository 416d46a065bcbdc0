"""The manifests as kustomize renders them, checked against the API's schemas and against the real commands."""

import re
import shutil
import subprocess
import sys

import pytest
import typer.main
import yaml

from shardfeed_services.cli import app
from shardfeed_services.runtime.listener import Listener
from shardfeed_services.runtime.settings import Security, WorkerSettings
from shardfeed_services.worker.server import _advertised
from tests.support.installing import REPOSITORY

pytestmark = pytest.mark.skipif(not shutil.which("kubectl"), reason="kubectl is not installed")


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    folder = shutil.copytree(REPOSITORY / "deploy/kubernetes", tmp_path_factory.mktemp("deploy") / "kubernetes")
    (folder / "secrets.env").write_text("token=a\nread-token=b\nredis-password=c\n")
    rendered = subprocess.check_output(["kubectl", "kustomize", folder])
    return [*yaml.safe_load_all(rendered), yaml.safe_load((folder / "training-job.yaml").read_text())]


def pods(resources):
    return {it["metadata"]["name"]: it["spec"]["template"] for it in resources if "template" in it.get("spec", {})}


def containers(resources):
    specs = [pod["spec"] for pod in pods(resources).values()]
    return [container for spec in specs for container in [*spec.get("initContainers", []), *spec["containers"]]]


def test_every_resource_fits_its_schema(resources):
    validator = pytest.importorskip("kubernetes_validate")
    assert len(resources) > 10
    for resource in resources:
        validator.validate(resource, validator.utils.latest_version(), strict=True)


def test_selectors_ports_and_secrets_refer_to_what_exists(resources):
    (secret,) = [it for it in resources if it["kind"] == "Secret"]
    for resource in resources:
        if resource["kind"] in ("Service", "PodDisruptionBudget"):
            pod, selector = pods(resources)[resource["metadata"]["name"]], resource["spec"]["selector"]
            assert selector.get("matchLabels", selector) == pod["metadata"]["labels"]
            opened = {port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
            assert {port["port"] for port in resource["spec"].get("ports", [])} <= opened
    for container in containers(resources):
        secrets = {it["name"]: it["valueFrom"] for it in container["env"] if re.search("TOKEN|PASS|AUTH", it["name"])}
        assert secrets
        for source in secrets.values():
            assert source["secretKeyRef"]["name"] == secret["metadata"]["name"]
            assert source["secretKeyRef"]["key"] in secret["data"]
        expanded = set(re.findall(r"\$\((\w+)\)", str([container.get("command"), container.get("args")])))
        assert expanded <= {it["name"] for it in container["env"]} - set(secrets)
    assert all(pod["spec"]["securityContext"]["runAsNonRoot"] for pod in pods(resources).values())


def test_the_commands_take_these_arguments_and_listen_where_they_are_probed(resources, tmp_path):
    commands, parsed = typer.main.get_command(app).commands, {}
    for container in containers(resources):
        if "args" in container:
            name, *arguments = [word.replace("=/data", f"={tmp_path}") for word in container["args"]]
            settings = parsed[name] = commands[name].make_context(name, arguments).params
            if "ports" in container:
                ports = {port["name"]: port["containerPort"] for port in container["ports"]}
                assert ports == {"grpc": settings["port"], "http": settings["http_port"]}
                assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}
                assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http"}
    assert set(parsed) == {"coordinator", "worker", "register"}
    assert list(parsed["worker"]["coordinators"]) == [f"shardfeed-coordinator:{parsed['coordinator']['port']}"]


@pytest.mark.parametrize(("pod_ip", "address"), [("10.0.0.7", "10.0.0.7:7401"), ("fd00::7", "[fd00::7]:7401")])
def test_a_worker_advertises_its_pods_address_in_either_family(resources, tmp_path, pod_ip, address):
    arguments = pods(resources)["shardfeed-worker"]["spec"]["containers"][0]["args"]
    flags = dict(word.replace("$(POD_IP)", pod_ip).split("=") for word in arguments if "=" in word)
    settings = WorkerSettings(Security(), [], [], tmp_path, advertise=flags["--advertise"])
    assert _advertised(settings, Listener(flags["--host"], int(flags["--port"]))) == address


def test_probes_reach_a_pod_in_either_family():
    script = """
import socket
from shardfeed_services.runtime.http_server import http_server
from shardfeed_services.runtime.settings import Security

with http_server(lambda scope: None, "0.0.0.0", 7481, Security()):
    for host in ("127.0.0.1", "::1"):
        socket.create_connection((host, 7481)).close()
"""
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    ready = "ip link set lo up && ip address show lo | grep -q ::1"
    if not shutil.which("unshare") or subprocess.run([*alone, ready], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace with IPv6")
    subprocess.run([*alone, f'{ready} && exec "$0" -c "$1"', sys.executable, script], check=True, timeout=60)
