"""Input past each limit. `python -m tests.format.past_limits FOLDER` tries each in a child with little memory.

A case makes its input, and returns the call that must refuse it.
"""

import asyncio
import gzip
import json
import os
import re
import resource
import struct
import sys
import time
import traceback
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException

from ledger import Ledger, LedgerError, Trust, limits, verify_path, verify_proof, wire
from ledger.importers import import_file
from ledger.importers.traces import importing
from ledger.limits import MiB
from ledger.recording.builder import Builder
from ledger.recording.marks import draft_seal
from ledger.recording.submission import Submission
from ledger.records.codec import encode
from ledger.records.kinds.base import UNSET_HASH, Link
from ledger.records.kinds.compression import Compression
from ledger.records.kinds.reasoning import Decision, Set
from ledger.records.memory import StagedView
from ledger.server.service.endpoint import Call
from ledger.server.service.intake import Intake, Share
from ledger.store.segment import Segment
from ledger.tlog.proof import HEADER
from ledger.verify.annex import Annex
from ledger.verify.statement import AddLeaves
from tests.forge import Forge, link
from tests.importers.helpers import request, span

SPARE_BYTES = 24 * MiB  # beyond what the process holds once the input is made
SPARE_CPU_SECONDS = 10
KEY = Forge().key

CASES = {}


def case(limit, stated, spare=SPARE_BYTES):
    def register(make):
        CASES[make.__name__] = limit, stated, spare, make

    return register


def agent():
    return Ledger.create("audit").run("run").agent("analyst")


def sparse(start, size, end=b""):
    with open("input", "wb") as file:
        file.write(start)
        file.truncate(size)
        file.seek(size)
        file.write(end)
    return "input"


@case("MAX_LEAF_BYTES", "65,535")
def leaf():
    leaves = [b"[" * 64 * MiB]
    return lambda: Submission(leaves, [None])


@case("MAX_NAME_BYTES", "256 bytes")
def name():
    author, long = agent(), "n" * 64 * MiB
    return lambda: author.evidence("text", name=long)


@case("MAX_BODY_BYTES", "256 MiB")
def text_body():
    author, content = agent(), "t" * (limits.MAX_BODY_BYTES + 1)
    return lambda: author.evidence(content)


@case("MAX_BODY_BYTES", "256 MiB")
def buffer_body():
    author, content = agent(), memoryview(bytes(limits.MAX_BODY_BYTES + 1))
    return lambda: author.evidence(content)


@case("MAX_STORED_BODY_BYTES", "269,484,032")
def exported_body():
    with Ledger.create("audit") as ledger:
        ledger.run("run", subjects=["customer"])
        ledger.export("export")
        key, size = ledger.verifier_key, limits.MAX_STORED_BODY_BYTES + 1
    os.replace(sparse(b"", size, size.to_bytes(4)), "export/bodies/000.p/1")
    return lambda: verify_path("export", key)


def empty_export():
    with Ledger.create("audit") as ledger:
        ledger.export("export")
        return partial(verify_path, "export", ledger.verifier_key)


@case("MAX_ANNEX_BYTES", "134,217,728")
def annex():
    verify = empty_export()
    os.replace(sparse(b"{", limits.MAX_ANNEX_BYTES + 1), "export/annex/0.json")
    return verify


@case("MAX_OTHER_FILES", "10,000")
def foreign_files():
    verify = empty_export()
    for number in range(limits.MAX_OTHER_FILES + 1):
        os.link("export/checkpoint", f"export/{number}")
    return verify


def annex_with(**parts):
    return partial(Annex.parse, json.dumps(parts).encode())


@case("MAX_ANCHORS", "16384")
def anchors():
    return annex_with(anchors=[{"checkpoint": "", "path": []}] * (limits.MAX_ANCHORS + 1))


@case("MAX_STATEMENTS", "32")
def statements():
    return annex_with(statements=[{"statement": "", "path": []}] * (limits.MAX_STATEMENTS + 1))


@case("MAX_TOKENS", "32")
def time_stamps():
    return annex_with(anchors=[{"checkpoint": "", "path": [], "tokens": [""] * (limits.MAX_TOKENS + 1)}])


@case("MAX_TOKEN_BYTES", "65536")
def time_stamp():
    return annex_with(anchors=[{"checkpoint": "", "path": [], "tokens": ["AAAA" * limits.MAX_TOKEN_BYTES]}])


def cite_a_set(ids):
    forge = Forge()
    members = tuple(Link("member", "run", "e", each.to_bytes(32)) for each in ids)
    cited = forge.add(Set(v=1, run="run", name="set", links=members), leaf=b"set")
    return lambda: Decision(UNSET_HASH, v=1, links=(link("evidence", cited),)).derive(forge.view)


@case("MAX_EXPANSION", "100,000")
def expansion():
    return cite_a_set(range(limits.MAX_EXPANSION + 1))


@case("MAX_EXPANSION_LINKS", "400,000")
def expansion_links():
    return cite_a_set([0] * (limits.MAX_EXPANSION_LINKS + 1))


@case("MAX_SIGNATURE_DISTANCE", "4,096")
def late_signature():
    forge = Forge()
    for number in range(limits.MAX_SIGNATURE_DISTANCE + 1):
        forge.add(Set(v=1, run="run", name=str(number)))
    forge.sign()
    return forge.audit


def receipt_up_to(stop):
    forge = Forge()
    fields = 0, 0, stop, "zstd", 0, 0, 0, 0, UNSET_HASH, 0, UNSET_HASH
    forge.add(Compression(*fields, v=1, name=Compression.name_of(0)))
    return forge.audit


@case("MAX_INTEGER", "9007199254740991")
def integer():
    return receipt_up_to(limits.MAX_INTEGER + 1)


@case("MAX_RECEIPT_RECORDS", "8,192")
def compression_receipt():
    return receipt_up_to(limits.MAX_INTEGER)


@case("MAX_SEGMENT_BYTES", "320 MiB")
def segment():
    raw = bytes(4_096) + struct.pack("<QQBI", 0, limits.MAX_SEGMENT_BYTES + 1, 3, 0)
    return lambda: Segment(lambda at, size: raw[at : at + size], len(raw), 0)


@case("MAX_JSON_DEPTH", "200 levels")
def depth():
    author, content = agent(), []
    content += [content, content]
    return lambda: author.evidence(content)


@case("MAX_DIRECT_LINKS", "24")
def merge():
    author = agent()
    step = author.propose("text")
    revisions = [author.edit(step, "text") for _ in range(limits.MAX_DIRECT_LINKS + 1)]
    return lambda: author.edit(revisions, "text")


@case("MAX_DOCUMENT_CHARACTERS", "512 MiB")
def long_line():
    ledger = Ledger.create("audit")
    Path("input").write_bytes(gzip.compress(b"[" * MiB) * (limits.MAX_DOCUMENT_CHARACTERS // MiB + 1))
    return lambda: import_file(ledger, "input")


def import_spans(spans):
    ledger = Ledger.create("audit")
    Path("input").write_text("\n".join(json.dumps(request(each)) for each in spans))
    return lambda: import_file(ledger, "input")


@case("MAX_FILE_SPANS", "1,000 spans")
def many_spans():
    importing.MAX_FILE_SPANS = 1_000  # the spans up to the real limit are held, and would take gigabytes
    return import_spans(span(number + 1) for number in range(1_001))


@case("MAX_SPAN_VERSIONS", "16")
def span_versions():
    return import_spans(span(1) for _ in range(1_000))


@case("MAX_PROOF_BYTES", "2,147,483,648")
def large_proof():
    return lambda: verify_proof(sparse(b"{", limits.MAX_PROOF_BYTES + 1), KEY)


@case("MAX_PROOF_RECORDS", "4,000,000")
def long_proof():
    raw = b'{"records":[%b]}' % b",".join([b'{"index":0,"leaf":""}'] * (limits.MAX_PROOF_RECORDS + 1))
    return lambda: verify_proof(raw, KEY)


@case("MAX_KEY_FILE_BYTES", "1,048,576")
def key_file():
    return lambda: Trust(Path(sparse(b"", 1 << 34)))


@case("MAX_KEY_FILE_BYTES", "1,048,576")
def endless_policy():
    return lambda: Trust(KEY, policy=Path("/dev/zero"))


@case("MAX_KEY_FILE_BYTES", "1,048,576")
def checkpoint_file():
    return lambda: Trust(KEY, since=Path(sparse(b"", 1 << 34)))


@case("MAX_KEY_FILE_BYTES", "1,048,576")
def receipt():
    raw = HEADER + b"index 0\n" + b"ab\n" * 8 * MiB + b"\ncheckpoint"
    return lambda: verify_proof(raw, KEY)


def upload(headers, part, seconds=limits.MAX_UPLOAD_SECONDS):
    async def receive():
        await asyncio.sleep(0 if part else 3_600)
        return {"type": "http.request", "body": part}

    share = Share(Intake(limits.MAX_REQUEST_BYTES, 1, seconds), "token", writes=True)
    return lambda: asyncio.run(share.read(headers, receive))


@case("MAX_REQUEST_BYTES", "67,108,864")
def declared_request():
    return upload({b"content-length": b"%d" % (limits.MAX_REQUEST_BYTES + 1)}, b"")


@case("MAX_REQUEST_BYTES", "67,108,864", spare=4 * limits.MAX_REQUEST_BYTES)  # it is unpacked up to the limit
def zipped_request():
    return upload({}, gzip.compress(bytes(MiB)) * 4_096)


@case("MAX_UPLOAD_SECONDS", "0.01 seconds")
def slow_request():
    return upload({}, b"", seconds=0.01)


@case("MAX_REQUESTS", "512")
def many_requests():
    intake = Intake(limits.MAX_REQUEST_BYTES, limits.MAX_REQUESTS, 1)
    return lambda: [Share(intake, "token", writes=True) for _ in range(limits.MAX_REQUESTS + 1)]


@case("MAX_LOOKUP", "4096")
def lookup():
    body = json.dumps({"names": [["run", "name"]] * (limits.MAX_LOOKUP + 1)}).encode()
    share = Share(Intake(limits.MAX_REQUEST_BYTES, 1, 1), "token", writes=False)
    return lambda: Call(None, "token", wire.Grant(), share, "", None, wire.JSON, body).parse(wire.Lookup)


@case("MAX_MONITOR_LEAVES", "16384")
def monitored_leaves():
    raw = bytes(AddLeaves(b"", (), 0, [b""] * 8_000_000, ()))
    return lambda: AddLeaves.parse(raw)


@case("MAX_SEAL_SKEW_SECONDS", "60 minutes")
def backdated_seal():
    seal = draft_seal("run").draft
    seal.time -= (limits.MAX_SEAL_SKEW_SECONDS + 60) * 10**6
    return lambda: Submission([encode(seal)], [None]).add_to(Builder(StagedView(Forge().view), None))


def refusal(make, spare):
    call = make()
    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (held + spare,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + SPARE_CPU_SECONDS,) * 2)
    try:
        call()
    except (LedgerError, HTTPException) as error:
        return f"refused: {error}"
    return "accepted"


if __name__ == "__main__":
    for each, (_, _, spare, make) in CASES.items():
        if not os.fork():
            (folder := Path(sys.argv[1], each)).mkdir()
            os.chdir(folder)
            try:
                outcome = refusal(make, spare)
            except BaseException:
                outcome = traceback.format_exc()
            print(json.dumps([each, outcome]), flush=True)
            os._exit(0)
        os.wait()
