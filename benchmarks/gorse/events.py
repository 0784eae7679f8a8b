"""Events a second over HTTP. No event is sent twice, since both sides treat a copy differently."""

import re
import subprocess
import tempfile
from itertools import islice, starmap

import orjson

from benchmarks.gorse.sides import events_of
from benchmarks.load import CONNECTIONS
from benchmarks.stream import standard_stream

SECONDS = 2
# By events in a request: a rate that neither side reaches, which says how many to prepare.
OUT_OF_REACH = {1: 75_000, 100: 750_000}
_EACH_ONCE = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() at = at + 1; return assert(requests[at], "too few events were prepared") end
"""


def following(stream, batch, seed):
    """More events of the same users and items, later than the stream's."""
    shape = stream.users.max() + 1, stream.items.max() + 1
    more = standard_stream(OUT_OF_REACH[batch] * SECONDS, *shape, seed)
    return more._replace(times=more.times - more.times[0] + stream.times[-1] + 1)


def post_flat_out(side, stream, batch):
    """Events taken a second, and how many were."""
    messages = starmap(side.message, events_of(stream))
    connections = side.batch_connections if batch > 1 else CONNECTIONS
    with tempfile.NamedTemporaryFile("w") as script, tempfile.NamedTemporaryFile() as bodies:
        print(_EACH_ONCE, file=script, flush=True)
        while body := list(islice(messages, batch)):
            bodies.write(orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE))
        bodies.flush()
        options = ["-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", script.name]
        url = f"http://127.0.0.1:{side.port}{side.events}"
        report = subprocess.check_output(["wrk", *options, url, "--", bodies.name], text=True)
    assert "Non-2xx" not in report, report
    rate, count = (
        re.search(r"Requests/sec:\s+([\d.]+)", report),
        re.search(r"(\d+) requests", report),
    )
    return batch * float(rate[1]), batch * int(count[1])
