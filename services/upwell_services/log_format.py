"""How the services log: plain lines on a terminal, and JSON Lines anywhere else."""

import json
import logging
import sys

from upwell.schema.messages import rfc3339


class _JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": rfc3339(int(record.created * 1000)), "service": self._service}
        line |= {"level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(service: str) -> None:
    logging.basicConfig(format=f"%(asctime)s {service} %(levelname)s %(message)s")
    if not sys.stderr.isatty():
        logging.getLogger().handlers[0].setFormatter(_JsonLines(service))
    logging.getLogger("upwell").setLevel(logging.INFO)
    logging.getLogger("upwell_services").setLevel(logging.INFO)
    # Its errors reach us as exceptions, and its log repeats each one many times a second.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
