"""Grafana's files agree with their builder and with each other. Grafana itself is not run."""

import configparser
import json
import subprocess
import sys

import yaml

from tests.monitoring.support import GRAFANA, PROMETHEUS, ROOT, promtool

DASHBOARD = GRAFANA / "dashboards/verdicts.json"


def mounted(path):
    return GRAFANA / path.removeprefix("/etc/grafana/")


def settings():
    parser = configparser.ConfigParser()
    parser.read_string((GRAFANA / "grafana.ini").read_text())
    return parser


def test_the_committed_dashboard_is_what_its_builder_prints():
    built = subprocess.check_output([sys.executable, ROOT / "scripts/build_dashboard.py"], text=True)
    assert DASHBOARD.read_text() == built, f"run: python scripts/build_dashboard.py >{DASHBOARD}"


def test_an_event_is_drawn_once_though_the_scrape_at_the_end_of_its_step_fails(tmp_path):
    (panel,) = (
        each for each in json.loads(DASHBOARD.read_text())["panels"] if each["title"] == "Refusals by code"
    )
    expr = f"sum({panel['targets'][0]['expr']}) or vector(0)".replace("$__interval", "2m")
    checks = [
        {"expr": expr, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": count}]}
        for minute, count in ((2, 0), (4, 1), (6, 0))
    ]
    scrapes = {"series": 'appliance_refusals_total{code="JOB_REJECTED"}', "values": "5 5 5 6 stale 6 6"}
    suite = {"tests": [{"interval": "1m", "input_series": [scrapes], "promql_expr_test": checks}]}
    (tmp_path / "suite.yml").write_text(yaml.dump(suite))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "suite.yml")


def test_panels_fit_the_grid_without_overlap():
    boxes = [panel["gridPos"] for panel in json.loads(DASHBOARD.read_text())["panels"]]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


def test_panels_use_the_provisioned_source_which_knows_the_scrape_interval():
    (source,) = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())[
        "datasources"
    ]
    panels = [panel for panel in json.loads(DASHBOARD.read_text())["panels"] if panel["type"] != "row"]
    used = [user["datasource"] for panel in panels for user in (panel, *panel["targets"])]
    assert {(each["type"], each["uid"]) for each in used} == {(source["type"], source["uid"])}
    scraping = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]


def test_the_dashboard_is_provisioned_and_is_the_home_page():
    (provider,) = yaml.safe_load((GRAFANA / "provisioning/dashboards/appliance.yml").read_text())["providers"]
    assert mounted(provider["options"]["path"]) == DASHBOARD.parent
    assert mounted(settings()["dashboards"]["default_home_dashboard_path"]) == DASHBOARD


def test_there_is_no_account_and_visitors_only_view():
    assert settings().getboolean("security", "disable_initial_admin_creation")
    assert not settings().getboolean("users", "allow_sign_up")
    assert not settings().getboolean("auth.basic", "enabled")
    assert settings()["auth.anonymous"]["org_role"] == "Viewer"


def test_compose_mounts_these_folders_and_publishes_on_loopback_only():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    docs = (ROOT / "docs/monitoring.md").read_text()
    for name in ("prometheus", "grafana"):
        assert f"./config/{name}:/etc/{name}:ro" in services[name]["volumes"]
        assert [port for port in services[name]["ports"] if "127.0.0.1" not in port] == []
        assert services[name]["image"].rstrip("}").rpartition(":-")[2] in docs
