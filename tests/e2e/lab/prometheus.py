"""A real Prometheus that scrapes the agent often, and evaluates the shipped alert rules."""

import contextlib
import json
import subprocess
import urllib.parse

from .client import Connection
from .limiter import ROOT
from .waiting import PATIENCE, wait_until

ALERTS = ROOT / "packaging" / "prometheus" / "alerts.yml"
TARGET = "127.0.0.1:9429"
CONFIGURATION = f"""
global: {{scrape_interval: 500ms, scrape_timeout: 500ms, evaluation_interval: 500ms}}
rule_files: ["{ALERTS}"]
scrape_configs:
  - job_name: xdp429
    static_configs: [targets: ["{TARGET}"]]
"""


class Prometheus:
    def __init__(self, host, folder):
        self._host = host
        folder.mkdir()
        (folder / "prometheus.yml").write_text(CONFIGURATION)
        host.spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                   "--web.listen-address=127.0.0.1:9090", cwd=folder, stderr=subprocess.DEVNULL)

        def has_scraped():
            with contextlib.suppress(ConnectionError, json.JSONDecodeError):
                return self.query("xdp429_build_info")

        wait_until(has_scraped, "the first scrape", 4 * PATIENCE)

    def ask(self, path, parameters):
        with Connection(self._host.socket(), ("127.0.0.1", 9090)) as connection:
            answer = connection.request(f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert answer.json()["status"] == "success", (parameters, answer.body)
        return answer.json()["data"]

    def query(self, expression, moment=""):
        """A list of (labels, value)."""
        answer = self.ask("query", {"query": expression, "time": moment})
        return [(each["metric"], float(each["value"][1])) for each in answer["result"]]

    def alerts(self):
        """The labels of each that is pending or firing, by its name."""
        return {labels["alertname"]: labels for labels, _ in self.query("ALERTS")}
