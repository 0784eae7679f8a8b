"""Real Redis and Kafka servers on loopback, for tests and benchmarks."""

import contextlib
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from upwell.engine.embedded import server_program

START_SECONDS = 120
STOP_SECONDS = 60
KAFKA_POM = Path(__file__).parent / "kafka" / "pom.xml"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(*names):
    """The first of these that is on PATH. With none, the test is skipped, which fails CI."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"needs {' or '.join(names)} on PATH")


class _Server:
    """A process that can be stopped or killed, then started again on the same port and data."""

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.log = self.folder / "server.log"
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                self._command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder
            )
        deadline = time.monotonic() + START_SECONDS
        try:
            while not self._is_ready():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    ending = self.log.read_text()[-4000:]
                    raise RuntimeError(f"{type(self).__name__} did not start:\n{ending}")
                time.sleep(0.02)
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """Shuts down cleanly."""
        self._process.terminate()
        self._process.wait(STOP_SECONDS)

    def kill(self):
        self._process.kill()
        self._process.wait()


class RedisServer(_Server):
    """Redis with the append-only file on. `extra_args` override that and the other options."""

    def __init__(self, folder, *extra_args, program=None):
        super().__init__(folder)
        self._program = program or server_program()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._extra_args = [str(argument) for argument in extra_args]

    def _command(self):
        return [
            self._program,
            *("--bind", "127.0.0.1", "--port", str(self.port)),
            *("--appendonly", "yes", "--save", ""),
            *self._extra_args,
        ]

    def _is_ready(self):
        try:
            with redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0)) as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False


class SentinelServer(RedisServer):
    """The one sentinel of the service "main"."""

    def __init__(self, folder, primary, password, *extra_args):
        super().__init__(folder, *extra_args)
        (self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass sentinel-{password}\n"
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            f"sentinel auth-pass main {password}\n"
            "sentinel down-after-milliseconds main 1000\n"
            "sentinel failover-timeout main 3000\n"
        )

    def _command(self):
        return [self._program, "sentinel.conf", "--sentinel", *self._extra_args]


@contextlib.contextmanager
def redis_cluster(folder, program=None, size=3, certificate=None):
    """Primaries that share the slots. With a certificate, they also have a `tls_port`."""
    with contextlib.ExitStack() as stack:
        nodes, clients = [], []
        for number in range(size):
            bus_port, tls_port = free_port(), free_port()
            options = ("--cluster-enabled", "yes", "--cluster-port", bus_port)
            if certificate:
                options += (*tls_options(certificate, tls_port), "--tls-cluster", "yes")
            node = stack.enter_context(RedisServer(folder / str(number), *options, program=program))
            node.tls_port = tls_port if certificate else None
            client = stack.enter_context(redis.Redis.from_url(node.url, protocol=2))
            slots = (16384 * number // size, 16384 * (number + 1) // size - 1)
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for other in clients:
                port = node.tls_port or node.port
                other.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus_port)
            nodes.append(node)
            clients.append(client)
        deadline = time.monotonic() + START_SECONDS
        while not all(b"state:ok" in c.execute_command("CLUSTER", "INFO") for c in clients):
            assert time.monotonic() < deadline, "the cluster did not form"
            time.sleep(0.05)
        yield nodes


def tls_options(certificate, port):
    """For a Redis that takes TLS on this port, and asks for no client certificate."""
    program("redis-server", "valkey-server")  # the embedded server has no TLS
    uses = ("cert", "key", "ca-cert")
    files = [part for use in uses for part in (f"--tls-{use}-file", certificate)]
    return ("--tls-port", port, *files, "--tls-auth-clients", "no")


def self_signed(folder, name, subject="IP:127.0.0.1"):
    """A file with a new key and its certificate, which is its own authority."""
    path, key = folder / f"{name}.pem", folder / f"{name}.key"
    _run(
        *(program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", f"subjectAltName={subject}", "-keyout", key, "-out", path),
    )
    path.write_text(key.read_text() + path.read_text())
    return path


class KafkaBroker(_Server):
    """Apache Kafka as one KRaft node, tuned to start and to form groups quickly.

    `listeners` adds addresses by security protocol, and `properties` adds settings.
    """

    def __init__(self, folder, listeners=None, properties=None):
        super().__init__(folder)
        self._listeners, self._more = listeners or {}, properties or {}
        self.bootstrap = f"127.0.0.1:{self.port}"
        self._java = [
            program("java"),
            *("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            *("-cp", str(kafka_jars() / "*")),
        ]
        self._properties = self.folder / "server.properties"
        self._properties.write_text(self._configuration(controller=f"127.0.0.1:{free_port()}"))
        format_storage = ["kafka.tools.StorageTool", "format", "--ignore-formatted"]
        _run(*self._java, *format_storage, "-t", "upwell-test-cluster-0A", "-c", self._properties)

    def _configuration(self, controller):
        addresses = {"PLAINTEXT": self.bootstrap} | self._listeners
        listeners = ",".join(f"{protocol}://{at}" for protocol, at in addresses.items())
        protocols = ",".join(f"{protocol}:{protocol}" for protocol in addresses)
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "advertised.listeners": listeners,
            "log.dirs": self.folder / "data",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            # A killed broker may register again only once its old session has run out.
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 4000,
        } | self._more
        return "".join(f"{name}={value}\n" for name, value in properties.items())

    def _command(self):
        return [*self._java, "kafka.Kafka", str(self._properties)]

    def _is_ready(self):
        return b"Kafka Server started" in self.log.read_bytes()


def kafka_jars():
    """The folder of the broker's jars, which Maven fills once for each version of the pom."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "upwell"
    jars = cache / f"kafka-{hashlib.sha256(KAFKA_POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetched = Path(scratch) / "jars"
            maven = [program("mvn"), "--batch-mode", "--quiet", "--file", KAFKA_POM]
            _run(*maven, COPY_JARS, f"-DoutputDirectory={fetched}")
            if not jars.exists():  # another run may have finished first
                fetched.rename(jars)
    return jars


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
