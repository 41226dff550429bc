"""The second verifier's part for docs/format-monitor.md: the index, statements and complete proofs."""

import re

from tests.format.second_verifier import ANNEX_FIELDS as ANNEX
from tests.format.second_verifier import (
    CONTRIBUTIONS,
    PATH,
    PROOF_FIELDS,
    RECEIPT,
    RESTS_ON,
    H,
    Record,
    Rules,
    T,
    Verifier,
    array,
    ascends,
    check_consistency,
    check_signature,
    count,
    counted,
    hash_,
    need,
    one_of,
    parse,
    row,
    shaped,
    subset_root,
    text,
    unbase64,
)

REVIEWS = ("quarantine", "lift", "informational", "rederivation")
CHAINS = ("notices", "continuations", "citations")
LOG = ("log", "")


def positive(value):
    return count(value) and value > 0


FILINGS = array(row(count, count), 1)
SLOT = shaped({
    "number": count, "kind": one_of("log run agent receipt"), "name": text, "first": hash_, "records?": positive,
    "seal?": positive, "notices?": FILINGS, "continuations?": FILINGS,
    "citations?": lambda value: FILINGS(value) or hash_(value),
})  # fmt: skip
PROOF = shaped({
    **{key: check for key, check in PROOF_FIELDS.items() if key != "annex?"},
    "format": one_of("lineage-ledger/proof/2"),
    "annex": shaped({**ANNEX, "statements": array(shaped({"statement": text, "path": PATH}), 1)}),
    "completeness": shaped({
        "slots": count, "opened": array(SLOT), "path": PATH,
        "beside?": array(shaped({"index": count, "leaf": text}), 1),
    }),
})  # fmt: skip


def home(record):
    if record.kind in REVIEWS and (record.of_run or record.of_agent) == "(copies of a document)":
        return LOG
    if record.run or record.of_run:
        return "run", record.run or record.of_run
    if record.kind in (*REVIEWS, "agent_key"):
        return "agent", record.of_agent or record.agent or ""
    if record.kind in (RECEIPT, "verification"):
        return "receipt", record.name if record.kind == RECEIPT else record.linked("verifies")[0].name
    return LOG


def slots_of(record):
    slots = [home(record)]
    if record.kind in CONTRIBUTIONS:
        slots += [("agent", record.agent)] * bool(record.agent) + [("agent", "")] * (not record.signer)
    return slots + [("receipt", record.name)] * (record.kind == "summary")


def filings(record, log):
    """Yield the slot, the chain and the target of each of the record's filings."""
    if record.kind == "continuation":
        (seal,) = record.linked("continues")
        yield from ((("run", run), "continuations", seal.index) for run in (seal.run, record.run))
    elif record.run:
        cited = sorted({(to.index, to.run) for _, to in record.targets_by_relation if to.run != record.run})
        yield from ((("run", run), "citations", index) for index, run in cited)
    elif record.kind == "erasure":
        targets = [each for each in log if record.covers(each.index)]
        yield from ((slot, "notices", record.index) for slot in set(map(home, targets)) - {LOG})
        yield from ((LOG, "notices", each.index) for each in targets if home(each) == LOG)
    elif record.kind == RECEIPT:
        runs = {each.run for each in log[record.start : record.stop] if each.run and each.body}
        yield from ((("run", run), "notices", record.index) for run in runs)
    else:
        (review,) = record.linked("lifts") or [record]
        marked = review.linked("faulty") + review.linked("original") if home(record) != LOG else []
        yield home(record), "notices", (marked or [record])[0].index


def slot_hash(kind, name, first, slot):
    heads = []
    for chain in CHAINS:
        filed, head = slot.get(chain, []), bytes(32)
        for position, target in () if text(filed) else filed:
            head = H(T("index-filing"), head, position.to_bytes(8), target.to_bytes(8))
        heads.append(unbase64(filed) if text(filed) else head)
    counts = [slot.get(field, 0).to_bytes(8) for field in ("records", "seal")]
    return H(b"\0", T("index-slot"), first, *counts, *heads, f"{kind}\n{name}".encode())


def index_root(origin, leaves):
    """Return the index root of a whole log."""
    rules, slots = Rules(origin, "record", ""), {LOG: {"first": bytes(32)}}
    for index, leaf in enumerate(leaves):
        rules.add(record := Record(leaf.decode(), index))
        if record.kind == "agent_signature":
            continue
        for key in slots_of(record):
            slots.setdefault(key, {"first": record.id})
        if record.run:
            slot = slots["run", record.run]
            slot.update({"records": slot.get("records", 0) + 1, "seal": index if record.kind == "seal" else 0})
        for key, chain, target in filings(record, rules.records):
            slots[key].setdefault(chain, []).append([index, target])
    return counted("monitor-index", [slot_hash(*key, slot["first"], slot) for key, slot in slots.items()])


def open_statement(note, vkey):
    """Return its origin, size, log root and index root, and whether the monitor signed it."""
    number = "(0|[1-9][0-9]{0,18})"
    found = re.fullmatch(
        rf"(lineage-ledger/1/monitor-statement\n(.+)\n{number}\n(.+)\n(.+)\n{number}\n)\n(.+\n)+", note
    )
    need(found and hash_(found[4]) and hash_(found[5]) and int(found[6]) < 253_370_764_800, "statement")
    lines = [re.fullmatch(r"— ([^+\s]+) (\S{8,})", line) for line in note[len(found[1]) + 1 : -1].split("\n")]
    need(all(lines), "signature line")
    name, _, typed = vkey.strip().split("+", 2)
    key_id = H(name.encode(), b"\n", unbase64(typed))[:4]
    signatures = [unbase64(line[2]) for line in lines if line[1] == name and unbase64(line[2])[:4] == key_id]
    for signature in signatures:
        check_signature(unbase64(typed)[1:], signature[4:], found[1].encode())
    return found[2], int(found[3]), unbase64(found[4]), unbase64(found[5]), bool(signatures)


class _Complete(Verifier):
    def __init__(self, proof, vkey, monitor):
        self.part, self.monitor = proof["completeness"], monitor
        self.beside = [Record(each["leaf"], each["index"]) for each in self.part.get("beside", ())]
        need(ascends([each.index for each in self.beside]), "order")
        super().__init__(proof, vkey)

    def check_more(self, own):
        need(self.scope != "history" and self.run, "scope")
        opened = self.part["opened"]
        hashes = [slot_hash(each["kind"], each["name"], unbase64(each["first"]), each) for each in opened]
        tree = subset_root([each["number"] for each in opened], hashes, self.part["slots"], self.part["path"])
        root, sizes, is_signed = H(T("monitor-index"), self.part["slots"].to_bytes(8), tree), set(), False
        for each in self.proof["annex"]["statements"]:
            origin, size, log_root, stated, by_monitor = open_statement(each["statement"], self.monitor)
            need((origin, stated) == (self.origin, root), "index root")
            check_consistency(size, log_root, self.size, self.root, each["path"])
            sizes, is_signed = sizes | {size}, is_signed or by_monitor
        need(is_signed and len(sizes) == 1, "statement")
        need(all(each.index < size for each in self.records + self.beside), "a later record")
        self.slots = {(each["kind"], each["name"]): each for each in opened}
        due = {LOG, *(key for each in self.records for key in slots_of(each))}
        need(self.slots.keys() == due and len(opened) == len(due), "slots")
        slot, self.held = self.slots["run", self.run], {each.index: each for each in self.records}
        need(self.scope != "run" or len(own) == slot.get("records"), "the run's records")
        need("seal" not in slot or slot["seal"] in self.held, "seal")
        self.check_citations_and_notices(own, slot.get("citations", []))
        return [*self.line(self.run, True), *self.line(self.run, False)]

    def line(self, run, onward):
        slot = self.slots["run", run]
        for position, target in slot.get("continuations", ()):
            if (target == slot.get("seal")) == onward:
                need(record := self.held.get(position), "continuation")
                yield record
                yield from self.line(record.run if onward else record.linked("continues")[0].run, onward)

    def check_citations_and_notices(self, own, citations):
        need(not text(citations), "citations")
        beside = {each.index: each for each in self.beside}
        shown, ids = self.held | beside, {each.id for each in own}
        wanted = {position for position, target in citations if target in [each.index for each in own]}
        need(wanted <= shown.keys(), "citation")
        links = [link for position in wanted for link in shown[position].links]
        is_sure = self.scope == "run" and not any(each[0] in RESTS_ON and unbase64(each[3]) in ids for each in links)
        for slot in self.slots.values():
            for position, target in slot.get("notices", ()):
                if (target == position or target in self.held) and position not in self.held:
                    need(position in beside and beside[position].kind == "informational", "notice")
                    need(not is_sure or beside[position].of_run != self.run, "informational")
                    wanted.add(position)
        need(beside.keys() <= wanted, "a leaf with no part in it")


def verify_complete(raw, vkey, monitor):
    """Return the records of a proof that the monitor shows to be complete, or raise Refused."""
    proof = parse(raw)
    need(PROOF(proof), "shape")
    return _Complete(proof, vkey, monitor).records
