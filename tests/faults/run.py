"""Rounds of overlapping faults under load, each followed by a verdict.

The seed fixes the events and the faults, but not how the processes interleave.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.faults import verdict
from tests.faults.kinds import wipe_redis


def rounds(mix, count, seed):
    """`count` faults, dealt from shuffled copies of the mix."""
    random, deck = Random(seed), list(Counter(mix).elements())
    for start in range(0, count, len(deck)):
        faults = random.sample(deck, min(len(deck), count - start))
        # A wipe also wipes the evidence against the faults before it, so it follows a verdict.
        yield sorted(faults, key=lambda fault: fault is not wipe_redis)


def run(site, mix, count, seed, mean_gap_seconds=0.7):
    """Raises AssertionError after the first round that lost, doubled, stalled or crashed."""
    random, began = Random(seed), time.monotonic()

    def say(text):
        print(f"{time.strftime('%X')} {time.monotonic() - began:6.1f} s  {text}", flush=True)

    def strike(fault, own_seed):
        fault(site, Random(own_seed))
        say(fault.__name__)

    verdict.catch_up(site)
    for faults in rounds(mix, count, seed):
        with site.load.flowing(), ThreadPoolExecutor(len(faults)) as pool:
            striking = []
            for fault in faults:
                time.sleep(random.uniform(0, 2 * mean_gap_seconds))
                striking.append(pool.submit(strike, fault, random.random()))
        for each in striking:
            each.result()
        verdict.catch_up(site)
        problems = verdict.differences(site) + site.crashes()
        assert not problems, "\n".join(problems)
        say(f"Events, popularity and pairs are right after {len(site.load.sent):,} messages")
    verdict.check_worker(site)
    assert not site.crashes(), "\n".join(site.crashes())
    say(f"Passed {count} faults with seed {seed}")
