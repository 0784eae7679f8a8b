"""Runs one service, with a protection taken out if one is named: `SERVICE [PROTECTION]`."""

import importlib
import re
import sys

from upwell_services.cli.main import main


def without_offset_check():
    from upwell.store.server import Script

    build, removed = Script.__init__, []

    def build_unchecked(self, source, **options):
        source, count = re.subn(r"if .*'HGET'.* ~= ARGV\[i \+ 1\] then return .* end", "", source)
        removed.append(count)
        build(self, source, **options)

    Script.__init__ = build_unchecked
    importlib.import_module("upwell.store.counts")
    assert any(removed), "the offset check has been reworded, so this no longer removes it"


def without_identity_check():
    from upwell.ingest import admission

    admit = admission.admit

    def admit_as_distinct(store, arrivals, *rest, **options):
        arrivals.records["identity"] = arrivals.records["position"]
        return admit(store, arrivals, *rest, **options)

    admission.admit = admit_as_distinct


REMOVALS = {"offset-check": without_offset_check, "identity-check": without_identity_check}

if __name__ == "__main__":
    service, *protections = sys.argv[1:]
    for protection in protections:
        REMOVALS[protection]()
    main([service])
