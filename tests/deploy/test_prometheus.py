"""The scrape configuration and the alerts, checked by Prometheus's own tool and against a real cluster's metrics."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import yaml

from tests.support.cluster import ProcessCluster, http_get
from tests.support.installing import REPOSITORY

FOLDER = REPOSITORY / "deploy/prometheus"
# For each alert: a series, its value at each minute when all is well, and when it is not.
CASES = {
    "ShardfeedServerDown": ('up{job="shardfeed-worker"}', "1x30", "0x30"),
    "ShardfeedRedisAway": ("shardfeed_redis_up", "1x30", "0x30"),
    "ShardfeedShardsUnreadable": ('shardfeed_unreadable_shards{dataset="a"}', "0x30", "3x30"),
    "ShardfeedTrainerWaits": ('shardfeed_job_wait_ratio{name="a"}', "0.01x30", "0.4x30"),
    "ShardfeedTrainerBlocked": ('shardfeed_job_wait_ratio{name="a"}', "0.4x30", "0x27 1x2"),
    "ShardfeedFailovers": ('shardfeed_job_failovers_total{name="a"}', "0x20 8x9", "0+1x30"),
    "ShardfeedBadSamples": ("shardfeed_worker_bad_samples_total", "5x30", "0x25 1x4"),
}
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_the_configuration_loads_and_each_alert_fires_only_in_trouble(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "prometheus")
    (folder / "token").write_text("secret")
    subprocess.run(["promtool", "check", "config", folder / "prometheus.yml"], check=True)
    tests = []
    for rule in RULES:
        series, *histories = CASES[rule["alert"]]
        firing = f'count(ALERTS{{alertname="{rule["alert"]}", alertstate="firing"}}) or vector(0)'
        for count, values in enumerate(histories):
            expected = {"expr": firing, "eval_time": "30m", "exp_samples": [{"labels": "{}", "value": count}]}
            history = [{"series": series, "values": values}]
            tests.append({"interval": "1m", "input_series": history, "promql_expr_test": [expected]})
    (folder / "tests.yml").write_text(yaml.safe_dump({"rule_files": ["alerts.yml"], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", folder / "tests.yml"], check=True)


def test_the_alerts_use_metrics_that_a_cluster_exports(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((10, 2)))
    with ProcessCluster(tmp_path / "cluster", [tmp_path]) as cluster, cluster.start().connect() as feed:
        list(feed.register(tmp_path / "rows.npy").loader(4))
        servers = [*cluster.coordinators, *cluster.workers]
        text = b"".join(http_get(server.http_address, "/metrics", cluster.read_token) for server in servers).decode()
    used = {name for rule in RULES for name in re.findall(r"shardfeed_\w+", rule["expr"])}
    assert used
    assert used <= set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
