"""What the targets share."""

import json
import os
import shutil
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger import (
    Ed25519Signer,
    InputError,
    Ledger,
    VerificationError,
    VerifierKey,
)
from ledger.report.prov import to_prov
from tests.forge import ORIGIN
from tests.format.sample import record_every_kind
from tests.support import record_loan

TARGETS = {}

LOG = Ed25519Signer(bytes(32))
LOG_KEY = VerifierKey.ed25519(ORIGIN, LOG.public_key)


def target(*documented):
    def register(make):
        def guarded(folder):
            seeds, check = make(folder)

            def run(data):
                with suppress(*documented):
                    return check(data)

            return seeds, run

        TARGETS[make.__name__] = guarded

    return register


def dump(value):
    return json.dumps(value, default=lambda raw: b64encode(raw).decode()).encode()


def shared(pattern):
    folder = os.environ.get("LEDGER_TEST_DATA")
    return sorted(Path(folder).glob(pattern)) if folder else []


def round_trip(parse, write=bytes):
    """For the formats that have one spelling."""

    def check(data):
        assert write(parse(data)) == data
        return True

    return check


@contextmanager
def fresh_ledger(folder):
    place = folder / "fresh"
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    with Ledger.create(place / "audit", origin=ORIGIN) as ledger:
        yield ledger


def sample(folder):
    ledger = Ledger.create(folder / "audit", origin=ORIGIN, signer=LOG)
    record_loan(ledger, "before")
    ledger.earlier, ledger.loan = ledger.checkpoint, record_every_kind(ledger)
    return ledger


def ask_everything(source):
    for run in source.runs():
        for question in (source.attribution, source.argument, source.lineage, source.trace):
            with suppress(InputError, VerificationError):
                question(run).as_json()
        to_prov(source, run)
    for record in source.records():
        record.as_json()
        for question in (source.credit, source.blame) if record.kind in ("decision", "edit") else ():
            with suppress(InputError):
                question(record).as_json()
    source.quarantines(), source.holds(), list(source.records(subject="customer-88")), list(source.records(grep="a"))
    return True
