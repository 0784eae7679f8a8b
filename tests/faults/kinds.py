"""The faults. Each takes the deployment and its own random source, and heals what it broke."""

import contextlib
import shutil
import signal
import tempfile
import time

import orjson
import redis
from kafka import KafkaAdminClient, KafkaProducer

from tests.faults.proxy import hang_up
from tests.harness import event

WRITES_PER_COMMIT = 6
PAST_THE_SESSION_SECONDS = 12


def _a_write(site, random):
    return site.traps.write(after=random.randrange(WRITES_PER_COMMIT))


def _writer(site, write):
    return next(each for each in site.consumers if each.proxy is write.link.proxy)


def _any_proxy(site, random):
    return random.choice([site.broker.proxy, random.choice(site.services).proxy])


@contextlib.contextmanager
def _redis_admin(site):
    with site.redis_lock, redis.Redis.from_url(site.redis.url) as client:
        yield client


def kill_consumer(site, random):
    with _a_write(site, random) as write:
        _writer(site, write).end(signal.SIGKILL)
        write.data = write.data[: random.randint(0, len(write.data))]


def pause_consumer(site, random):
    """It wakes inside a commit, after its partitions have gone to another."""
    with _a_write(site, random) as write:
        _writer(site, write).pause(PAST_THE_SESSION_SECONDS)


def rebalance(site, random):
    random.choice(site.consumers).end(signal.SIGTERM)


def kill_worker(site, _):
    site.worker.end(signal.SIGKILL)


def pause_worker(site, random):
    site.worker.pause(random.uniform(PAST_THE_SESSION_SECONDS, 17))  # its lease lasts 15


def add_partition(site, _):
    servers, load = site.broker.bootstrap, site.load
    with site.broker_lock, contextlib.closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.create_partitions({load.topic: load.partitions + 1})
        load.partitions += 1


def restart_broker(site, _):
    with site.broker_lock:
        site.broker.kill()
        site.broker.start()


def restart_redis(site, random):
    with site.redis_lock:
        random.choice([site.redis.kill, site.redis.stop])()
        site.redis.start()


def restore_redis(site, random):
    files = site.redis.folder / "appendonlydir"
    with tempfile.TemporaryDirectory(dir=site.folder) as copy:
        with site.redis_lock:
            shutil.copytree(files, copy, dirs_exist_ok=True)
        time.sleep(random.uniform(0.5, 3))
        with _a_write(site, random), site.redis_lock:
            site.redis.kill()
            shutil.rmtree(files)
            shutil.copytree(copy, files)
            site.redis.start()


def wipe_redis(site, random):
    with _a_write(site, random), _redis_admin(site) as client:
        client.flushall()


def fill_redis(site, random):
    with contextlib.ExitStack() as stack:
        with _a_write(site, random):
            client = stack.enter_context(_redis_admin(site))
            client.config_set("maxmemory", 1)
        time.sleep(random.uniform(0.2, 1.5))
        client.config_set("maxmemory", 0)


def cut_connections(site, random):
    _any_proxy(site, random).cut()


def delay_connections(site, random):
    proxy = _any_proxy(site, random)
    proxy.delay = random.uniform(0.05, 0.5)
    time.sleep(random.uniform(1, 3))
    proxy.delay = 0


def lose_kafka_replies(site, _):
    site.broker.proxy.lose_replies()


def lose_reply(site, random):
    with _a_write(site, random) as write:
        write.link.loses_reply = True


def cut_write(site, random):
    """Only some of the shards get their part."""
    with _a_write(site, random) as write:
        write.data = write.data[: random.randrange(len(write.data))]
        hang_up(write.link.client)


def late_write(site, random):
    """It reaches Redis after its sender gave up and tried again."""
    with _a_write(site, random) as write:
        hang_up(write.link.client)
        time.sleep(random.uniform(2, 4))


def duplicate_messages(site, random):
    site.load.send(random.choices(site.load.sent[-500:], k=20))


def abort_transaction(site, random):
    options = {"bootstrap_servers": site.broker.bootstrap, "transactional_id": site.load.topic}
    with site.broker_lock, contextlib.closing(KafkaProducer(**options)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for number in range(10):
            producer.send(site.load.topic, orjson.dumps(event("aborted", f"aborted-{number}")))
        producer.flush()
        time.sleep(random.uniform(0, 1))
        producer.abort_transaction()


# How many of each a round holds. Those that stop the whole group for a session are the rarest.
ROUND = {
    wipe_redis: 1,
    kill_consumer: 2,
    pause_consumer: 1,
    rebalance: 2,
    kill_worker: 1,
    pause_worker: 1,
    add_partition: 1,
    restart_broker: 1,
    restart_redis: 2,
    restore_redis: 2,
    fill_redis: 3,
    cut_connections: 4,
    delay_connections: 4,
    lose_kafka_replies: 2,
    lose_reply: 6,
    cut_write: 6,
    late_write: 6,
    duplicate_messages: 3,
    abort_transaction: 2,
}
