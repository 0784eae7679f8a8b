"""deploy/ and docker-compose.yml, checked by their own tools and run as local processes."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import httpx
import kubernetes_validate
import pytest
import yaml

from tests.harness import eventually, visit
from tests.running import command
from tests.servers import KafkaBroker, RedisServer, free_port, program
from upwell.metrics.prometheus import exposition
from upwell.settings import Settings
from upwell_services.cli.main import main
from upwell_services.serving.access import check_exposure

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SECRETS = {
    "UPWELL_READ_KEYS": "read-1,read-2",
    "UPWELL_WRITE_KEYS": "write-1",
    "METRICS_KEY": "metrics-1",
    "GRAFANA_PASSWORD": "grafana-1",
}
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/upwell.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def run(name, *arguments, **options):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose_config(*profiles, variables=SECRETS):
    flags = [f"--profile={profile}" for profile in profiles]
    arguments = ("-f", ROOT / "docker-compose.yml", "--env-file", os.devnull, *flags)
    environment = {"PATH": os.environ["PATH"]} | variables
    return json.loads(run("docker-compose", *arguments, "config", "--format=json", env=environment))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path_factory.mktemp("kubernetes") / "copy")
    blank = (folder / "secrets.env.example").read_text()
    (folder / "secrets.env").write_text(blank.replace("=\n", "=filled\n"))
    return list(yaml.safe_load_all(run("kustomize", "build", folder)))


def of_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


@contextlib.contextmanager
def started(arguments, **options):
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Compose's commands and settings, with each address moved to a free port of loopback."""
    for name in ("java", "prometheus"):
        program(name)
    folder, services = tmp_path_factory.mktemp("compose"), compose_config("prometheus")["services"]
    ports = {port: free_port() for port in ("6379", "8080", "9090", "9092", "9093", "19092")}

    def local(text):
        hosts = "|".join([*services, "localhost", r"127\.0\.0\.1", "(?<=//)"])
        text = re.sub(rf"(?:{hosts}):(\d+)", lambda at: f"127.0.0.1:{ports[at[1]]}", text)
        return text.replace("0.0.0.0", "127.0.0.1")

    with contextlib.ExitStack() as running:
        name, *options = services["redis"]["command"]
        redis = RedisServer(folder / "redis", "--appendonly", "no", *options, program=name)
        ports["6379"] = running.enter_context(redis).port
        properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
            for name, value in services["kafka"]["environment"].items()
        }
        properties["log.dirs"] = folder / "kafka/data"
        running.enter_context(KafkaBroker(folder / "kafka", properties=properties))

        environments, checks = {}, []
        for name in ("consumer", "worker", "serving"):
            own = {key: local(value) for key, value in services[name]["environment"].items()}
            own["UPWELL_PORT"] = str(ports["8080"])
            if probe := own.get("UPWELL_PROBE_PORT"):
                ports[probe] = free_port()
                own["UPWELL_PROBE_PORT"] = str(ports[probe])
            environments[name] = os.environ | own
            arguments = command(*services[name]["command"])
            process = running.enter_context(started(arguments, env=environments[name]))
            checks.append((process, list(map(local, services[name]["healthcheck"]["test"]))))
        for process, (form, interpreter, *arguments) in checks:
            assert (form, interpreter) == ("CMD", "python")

            def is_healthy(process=process, arguments=arguments):
                with pytest.raises(subprocess.TimeoutExpired):  # it runs; each check is a process
                    process.wait(0.3)
                check = [sys.executable, *arguments]
                return not subprocess.run(check, capture_output=True, env={}).returncode

            eventually(is_healthy, 240)

        (folder / "metrics_key").write_text(SECRETS["METRICS_KEY"])
        for mount in services["prometheus"]["volumes"]:
            if mount["type"] == "bind":
                text = local(Path(mount["source"]).read_text()).replace("/run/secrets", str(folder))
                (folder / Path(mount["target"]).name).write_text(text.replace("15s", "1s"))
        flags = [
            re.sub("=(/etc)?/prometheus", f"={folder}", flag)
            for flag in services["prometheus"]["command"]
        ]
        listening = local("--web.listen-address=prometheus:9090")
        running.enter_context(started(["prometheus", *flags, listening, "--log.level=error"]))
        api, prometheus = (
            running.enter_context(httpx.Client(base_url=local(url), timeout=60, trust_env=False))
            for url in ("http://serving:8080", "http://prometheus:9090")
        )
        yield SimpleNamespace(
            api=api, prometheus=prometheus, folder=folder, environments=environments
        )


def test_composes_profiles_add_services_and_publish_only_on_loopback():
    core = {"kafka", "redis", "consumer", "worker", "serving"}
    keys = {name: value for name, value in SECRETS.items() if name.startswith("UPWELL_")}
    assert set(compose_config(variables=keys)["services"]) == core
    assert set(compose_config("prometheus")["services"]) == core | {"prometheus"}
    assert set(compose_config("grafana")["services"]) == core | {"prometheus", "grafana"}
    services = compose_config("grafana", "bridge")["services"]
    assert services["bridge"] | {"command": ["worker"]} == services["worker"] | {
        "profiles": ["bridge"]
    }
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        binds = (mount for mount in service.get("volumes", ()) if mount["type"] == "bind")
        assert all(Path(mount["source"]).exists() for mount in binds)


def test_composes_settings_reach_the_services_and_their_example_suits_the_bridge():
    bridge = compose_config("bridge")["services"]["bridge"]
    (mount,) = bridge["volumes"]
    assert (mount["target"], bridge["command"]) == (bridge["working_dir"], ["bridge"])
    text = (Path(mount["source"]) / "upwell.toml").read_text()
    example = text.partition("#\n")[2].replace("# ", "")
    assert Settings(**tomllib.loads(example)).mappings["web"].topics


def test_compose_refuses_to_serve_without_keys():
    with pytest.raises(AssertionError, match="set it to a secret"):
        compose_config(variables={})


def test_every_alert_fires_only_when_it_should_and_has_an_answer():
    folder = DEPLOY / "prometheus"
    run("promtool", "check", "rules", folder / "alerts.yml")
    run("promtool", "test", "rules", folder / "alerts_test.yml")
    alerts = {rule["alert"] for rule in RULES if "alert" in rule}
    cases = yaml.safe_load((folder / "alerts_test.yml").read_text())["tests"]
    assert {case["name"] for case in cases} == alerts
    assert set(re.findall(r"`(Upwell\w+)`", (ROOT / "docs/runbook.md").read_text())) == alerts


def test_every_metric_and_label_in_the_rules_and_the_dashboard_exists():
    expressions = [*QUERIES, *(rule["expr"] for rule in RULES)]
    named = {name for text in expressions for name in re.findall(r"(?<![\w:])upwell_\w+", text)}
    fields = {re.sub("^upwell_|_total$", "", name) for name in named}
    labelled = {"requests:a:b": 1} | {f"{field}:a": 1 for field in fields - {"requests"}}
    offered = exposition(labelled, labelled | dict.fromkeys(fields, 1)).decode()
    assert len(named) > 15
    assert named <= set(re.findall(r"^upwell_\w+", offered, re.MULTILINE))
    recorded = {name for text in expressions for name in re.findall(r"\w+:upwell_[\w:]+", text)}
    assert recorded == {rule["record"] for rule in RULES if "record" in rule}
    groups = re.findall(r"by \((.*?)\)", " ".join(expressions))
    labels = {label for group in groups for label in group.split(", ")}
    assert labels <= {"job", *re.findall(r'(\w+)="', offered)}


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_kubernetes_schemas(manifests, version):
    built_in = [m for m in manifests if not m["apiVersion"].startswith("keda.sh/")]
    assert len(manifests) - len(built_in) == 2
    for manifest in built_in:
        kubernetes_validate.validate(manifest, version, strict=True)


def test_the_manifests_agree_with_each_other_and_with_upwell(manifests):
    ((config,), (secret,)) = (of_kind(manifests, kind) for kind in ("ConfigMap", "Secret"))
    secrets = {
        name.removeprefix("UPWELL_").lower(): base64.b64decode(value).decode()
        for name, value in secret["data"].items()
        if name.startswith("UPWELL_")
    }
    settings = Settings(**tomllib.loads(config["data"]["upwell.toml"]), **secrets)
    check_exposure(settings)
    deployments = {d["metadata"]["name"]: d for d in of_kind(manifests, "Deployment")}
    assert len(deployments) == 3
    for deployment in deployments.values():
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert container["args"][0] in main.commands
        assert container["ports"][0]["containerPort"] == settings.port == settings.probe_port
        assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
        assert container["image"] == pod["initContainers"][0]["image"] != "upwell"
        assert {"livenessProbe", "readinessProbe", "resources"} <= container.keys()
    (scaler,) = of_kind(manifests, "ScaledObject")
    assert scaler["spec"]["scaleTargetRef"]["name"] in deployments
    assert scaler["spec"]["maxReplicaCount"] == settings.kafka_partitions
    (token,) = of_kind(manifests, "TriggerAuthentication")[0]["spec"]["secretTargetRef"]
    assert token["name"] == secret["metadata"]["name"]
    assert token["key"] in secret["data"]


def test_composes_stack_recommends_and_prometheus_sees_it(stack):
    events = visit("ann", ["tent", "stove"]) + visit("bob", ["tent"])
    assert stack.api.post("/v1/events", json=events, headers=bearer("write-1")).is_success

    def listed():
        reply = stack.api.get("/v1/users/bob/recommendations", headers=bearer("read-2")).json()
        return [item["item_id"] for item in reply.get("items", ())]

    def query(text):
        with contextlib.suppress(httpx.TransportError):
            reply = stack.prometheus.get("/api/v1/query", params={"query": text})
            if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:  # as it is while starting
                return reply.raise_for_status().json()["data"]["result"]
        return None

    eventually(lambda: listed() == ["stove"])
    assert stack.api.get("/metrics").status_code == 401
    run("promtool", "check", "config", stack.folder / "prometheus.yml")
    eventually(lambda: query('upwell_events_total{job="upwell", type="view"} == 3'))
    for text in QUERIES:
        assert query(text.replace("$job", "upwell").replace("$__rate_interval", "1m")) is not None
    assert query('ALERTS{alertstate="firing"}') == []

    doctor = command("doctor", "--wait", 120, "--json")
    report = subprocess.run(doctor, env=stack.environments["serving"], capture_output=True)
    assert (report.returncode, json.loads(report.stdout)["findings"]) == (0, [])


def test_the_autoscaler_finds_the_lag_where_it_looks(stack, manifests):
    (trigger,) = of_kind(manifests, "ScaledObject")[0]["spec"]["triggers"]
    path = httpx.URL(trigger["metadata"]["url"]).raw_path.decode()
    outer, inner = trigger["metadata"]["valueLocation"].split(".")
    eventually(
        lambda: stack.api.get(path, headers=bearer("metrics-1")).json()[outer].get(inner) == 0
    )
