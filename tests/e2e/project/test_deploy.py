"""Holds the Dockerfile and deploy/ to the real programs. scripts/check-deploy does the rest."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import ROOT, run
from system import need_programs, output_of

DEPLOY = ROOT / "deploy"
FILES = [ROOT / "Dockerfile", *sorted(path for path in DEPLOY.rglob("*") if path.is_file())]
IMAGE = (ROOT / "Dockerfile").read_text()
MANUAL = (ROOT / "docs/deployment.md").read_text()
RULES = (DEPLOY / "prometheus/alerts.yml").read_text()
DASHBOARD = (DEPLOY / "grafana/dashboard.json").read_text()


def text_of(pattern):
    return "".join(path.read_text() for path in DEPLOY.glob(pattern))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def variables_in(text):
    return dict(re.findall(r"(GPUFERRY_\w+)=(\S+)", text))


def on_loopback(setting):
    return re.sub(r"[\d.]+:745\d", "127.0.0.1:0", setting)


@pytest.fixture
def launch(start, tmp_path):
    """Starts a daemon as deployed, but on the CPU and loopback, with the manual's trial files."""
    recipe = re.search(r"```bash\n(mkdir .*?)```", MANUAL, re.S)[1]
    output_of("bash", "-ec", recipe, env=os.environ | {"HOME": str(tmp_path)})

    def launch_daemon(variables, *flags):
        env = {
            name: on_loopback(value).replace("/etc/gpuferry/credentials", "trial")
            for name, value in variables.items()
        }
        return start("--pinned-pool", "1MiB", *map(on_loopback, flags), env=env)

    return launch_daemon


def assert_passes_the_health_check(daemon):
    _, *arguments = json.loads(re.search(r"^ +CMD (\[.*)", IMAGE, re.M)[1])
    arguments[arguments.index(variables_in(IMAGE)["GPUFERRY_HEALTH_LISTEN"])] = (
        daemon.health_address()
    )
    run("gpuferry", *arguments)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(IMAGE + text_of("compose/*"), id="compose"),
        pytest.param(IMAGE + text_of("kubernetes/base/*"), id="kubernetes"),
        pytest.param(text_of("systemd/*"), id="systemd"),
    ],
)
def test_a_deployment_serves_only_tls_with_a_token(launch, settings):
    daemon = launch(variables_in(settings))
    fma = ["fma", "1,2,3", "4,5,6", "7,8,9", "--retry-time", "0"]
    tls = ["--tls-ca", "trial/ca.crt", "--tls-server-name", "gpuferry.gpuferry.svc"]
    token = ["--token-file", "trial/client.token"]
    assert daemon.cli(*tls, *token, *fma).stdout == "11, 18, 27\n"
    assert "token" in daemon.cli(*tls, *fma, status=1).stderr
    daemon.cli(*token, *fma, status=1)
    assert_passes_the_health_check(daemon)


def test_the_sidecar_serves_its_program_through_shared_memory(launch):
    job = text_of("kubernetes/sidecar/job.yaml")
    daemon = launch(variables_in(IMAGE), *re.findall(r"- (--\S+)", job))
    command = re.search(r"command: \[gpuferry, (.*)\]", job)[1].replace('"', "").split(", ")
    assert daemon.cli(*command).stdout == "11, 18, 27\n"
    assert_passes_the_health_check(daemon)


def test_every_flag_and_variable_exists():
    daemon_flags = flags_in(run("gpuferryd", "--help").stdout)
    client_flags = flags_in(run("gpuferry", "--help").stdout)
    known = {
        prefix + flag[2:].upper().replace("-", "_")
        for prefix, flags in [
            ("GPUFERRY_", daemon_flags | {"--server"}),
            ("GPUFERRY_CLIENT_", client_flags),
        ]
        for flag in flags
    }
    for path in [*FILES, ROOT / "docs/deployment.md"]:
        assert set(re.findall(r"GPUFERRY_\w+", path.read_text())) <= known, path
    # The Dockerfile's other flags belong to other programs.
    ours = re.findall(r"(?:CMD|ENTRYPOINT) .*", IMAGE) + [path.read_text() for path in FILES[1:]]
    assert flags_in("\n".join(ours)) <= daemon_flags | client_flags


def test_nothing_is_insecure():
    assert not [path for path in FILES if "insecure" in path.read_text().lower()]


def test_the_image_tags_are_this_version():
    tags = re.findall(
        r"(?:image: gpuferry:|newTag: |\s+gpuferry:)(\d+\.\S+)", text_of("**/*.yaml") + MANUAL
    )
    assert set(tags) == {run("gpuferry", "--version").stdout.strip()}


@pytest.mark.parametrize("text", [RULES, DASHBOARD], ids=["alerts", "dashboard"])
def test_only_the_daemons_metrics_are_used(text):
    # From the source, since only a daemon with a GPU shows them all.
    source = "".join(path.read_text() for path in ROOT.glob("server/**/*.cc"))
    used = {name.removesuffix("_bucket") for name in re.findall(r"gpuferry_\w+", text)}
    assert used
    assert used <= set(re.findall(r'"(gpuferry_\w+)"', source))


def test_the_dashboards_queries_parse():
    need_programs("promtool")
    queries = [
        target["expr"].replace("$__rate_interval", "1m")
        for panel in json.loads(DASHBOARD)["panels"]
        for target in panel.get("targets", [])
    ]
    rules = [{"record": f"panel{i}", "expr": query} for i, query in enumerate(queries)]
    Path("panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(queries)} rules found" in output_of("promtool", "check", "rules", "panels.yml")


def test_every_alert_fires_in_a_unit_test():
    tested = re.findall(r'alertname="(\w+)"', text_of("prometheus/alerts_test.yml"))
    assert set(re.findall(r"- alert: (\w+)", RULES)) == set(tested)


@pytest.mark.parametrize(
    "command",
    ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"],
)
def test_promtool(command):
    need_programs("promtool")
    assert "SUCCESS" in output_of("promtool", *command.split(), cwd=DEPLOY / "prometheus")


def test_a_systemd_daemon_sees_only_its_gpu_and_can_be_reloaded():
    unit = text_of("systemd/*.service").splitlines()
    assert "Environment=CUDA_VISIBLE_DEVICES=%i" in unit
    assert "ExecStart=/opt/gpuferry/bin/gpuferryd --device 0" in unit
    assert "ExecReload=/bin/kill -HUP $MAINPID" in unit
