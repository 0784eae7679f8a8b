"""Lists per second on real logs, where the learned switch keeps more signals than it does on the
standard stream, whose users have no tastes. Requests are for users drawn by event.
"""

import duckdb

from benchmarks.accuracy import FOLDER
from benchmarks.common import redis_server, settings_for
from benchmarks.serving import race
from tests.running import service, upwell


def measure(logs=("online-retail", "globo"), repeats=3):
    figures = {}
    for name in logs:
        with redis_server() as server:
            with service(settings := settings_for(server), "consumer"):
                for kind in ("items", "users", "events"):
                    assert (
                        upwell(
                            settings, "import", kind, FOLDER / name / f"{kind}.parquet"
                        ).returncode
                        == 0
                    )
            assert upwell(settings, "worker", "--once").returncode == 0
            events = duckdb.read_parquet(str(FOLDER / name / "events.parquet"))
            drawn = (
                events.order("hash(user_id, timestamp, item_id)")
                .limit(20_000)
                .select("user_id")
                .fetchall()
            )
            paths = {"personal": [f"/v1/users/{user}/recommendations" for (user,) in drawn]}
            figures[name] = race(settings, paths, repeats)
    return figures
