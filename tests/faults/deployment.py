"""Three consumers and a worker, which reach Redis and Kafka through proxies."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from tests.faults.load import Load
from tests.faults.proxy import PATIENCE_SECONDS, Proxy, Traps
from tests.running import environment
from tests.servers import KafkaBroker, RedisServer, free_port
from upwell.base.running import every
from upwell.engine.connection import connect
from upwell.settings import Settings

CONSUMERS = 3
ROOT = Path(__file__).parents[2]


class ProxiedBroker(KafkaBroker):
    """Has a second listener, which advertises the proxy in front of it."""

    def __init__(self, folder):
        self._hidden_port = free_port()
        self.proxy = Proxy(self._hidden_port)
        super().__init__(folder)

    def __exit__(self, *_):
        self.proxy.close()
        self.kill()

    def _configuration(self, controller):
        direct, proxied = f"PLAINTEXT://{self.bootstrap}", "PROXIED://127.0.0.1"
        return super()._configuration(controller) + (
            f"listeners={direct},{proxied}:{self._hidden_port},CONTROLLER://{controller}\n"
            f"advertised.listeners={direct},{proxied}:{self.proxy.port}\n"
            "listener.security.protocol.map="
            "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT\n"
        )


class Service:
    """A process that is started again whenever it ends, as an orchestrator would."""

    def __init__(self, arguments, variables, proxy, log):
        self.proxy, self.log = proxy, log
        self.crashes = []
        self._command = [sys.executable, "-m", "tests.faults.launcher", *arguments]
        self._variables = variables
        self._lock = threading.Lock()
        self._start()

    def end(self, number):
        with self._lock:
            self._signals.add(number)
            self._process.send_signal(number)

    def pause(self, seconds):
        process = self._process
        process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)

    def revive(self):
        with self._lock:
            if (status := self._process.poll()) is None:
                return
            asked_to_end = -status in self._signals or (status == 0 and self._signals)
            if not asked_to_end:
                ending = self.log.read_text()[-1500:]
                self.crashes.append(f"exited: {self.log.stem}, with status {status}\n{ending}")
            self._start()

    def close(self):
        self._process.kill()
        self._process.wait()
        self.proxy.close()

    def _start(self):
        self._signals = set()
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, env=self._variables, cwd=self.log.parent, stdout=log, stderr=log
            )


class Deployment(contextlib.ExitStack):
    def __init__(self, folder, broker, seed, without=()):
        super().__init__()
        self.folder, self.broker, self.traps = folder, broker, Traps()
        # Faults overlap, but only one at a time administers a server.
        self.redis_lock, self.broker_lock = threading.Lock(), threading.Lock()
        with contextlib.ExitStack() as stack:
            # A rewrite would swap the files while they are being copied.
            self.redis = stack.enter_context(
                RedisServer(folder / "redis", "--auto-aof-rewrite-percentage", 0)
            )
            self.settings = Settings(
                redis_url=self.redis.url,
                namespace=f"faults-{uuid.uuid4().hex[:12]}",
                kafka_bootstrap_servers=[broker.bootstrap],
                kafka_partitions=CONSUMERS,
                rating_scale=(1, 5),
            )
            with connect(self.settings) as connection:
                connection.bus.create_topics()
            self.consumers = [
                self._service(stack, f"consumer-{number}", ["consumer", *without], self.traps)
                for number in range(CONSUMERS)
            ]
            self.worker = self._service(stack, "worker", ["worker"], None)
            self.services = [*self.consumers, self.worker]
            stack.enter_context(every(0.1, lambda: [each.revive() for each in self.services]))
            self.load = stack.enter_context(contextlib.closing(Load(self.settings, seed)))
            self.push(stack.pop_all())

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "\n".join([f"stalled: {what}", *self.crashes()])
            time.sleep(0.25)

    def crashes(self):
        return [crash for service in self.services for crash in service.crashes]

    def _service(self, stack, name, arguments, traps):
        proxy = Proxy(self.redis.port, traps)
        variables = environment(
            self.settings,
            redis_url=f"redis://127.0.0.1:{proxy.port}/0",
            kafka_bootstrap_servers=f"127.0.0.1:{self.broker.proxy.port}",
            rating_scale="1,5",
            refresh_seconds=3,
            learn_switch=False,
            als={"factors": 4},
        )
        paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables["PYTHONPATH"] = os.pathsep.join(paths)
        service = Service(arguments, variables, proxy, self.folder / f"{name}.log")
        return stack.enter_context(contextlib.closing(service))
