"""A verifier of proof files that follows docs/format*.md and shares no code with `ledger`.

It takes one vkey, and so knows nothing of pins, witnesses or time stamps. It does not test keys for small order, nor
apply the limits on sizes of files and expansions. second_monitor.py adds complete proofs.
"""

import json
import re
from base64 import b64decode, b64encode
from hashlib import sha256
from itertools import pairwise

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


class Refused(Exception):
    pass


def need(condition, what):
    if not condition:
        raise Refused(what)


# Notation


def H(*parts):
    return sha256(b"".join(parts)).digest()


def T(tag):
    return f"lineage-ledger/1/{tag}\n".encode()


def M(tag, *parts):
    return T(tag) + "".join(f"{part}\n" for part in parts).encode()


def unbase64(text):
    need(re.fullmatch(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?", text), "base64")
    need(b64encode(raw := b64decode(text)).decode() == text, "base64")
    return raw


def root(hashes):
    if len(hashes) < 2:
        return hashes[0] if hashes else H()
    half = 1 << (len(hashes) - 1).bit_length() - 1
    return H(b"\1", root(hashes[:half]), root(hashes[half:]))


def counted(tag, hashes):
    return H(T(tag), len(hashes).to_bytes(8), root(hashes))


def check_signature(key, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        raise Refused("signature") from None


def subset_root(positions, hashes, size, path):
    need(hashes and len(positions) == len(hashes) and ascends([*positions, size]), "positions")
    known, last, path = dict(zip(positions, hashes, strict=True)), size - 1, list(map(unbase64, path))
    while last:
        above = {}
        for i, node in known.items():
            if i ^ 1 > last:
                above[i >> 1] = node
            elif i >> 1 not in above:
                need(i ^ 1 in known or path, "short path")
                sibling = known.get(i ^ 1) or path.pop(0)
                above[i >> 1] = H(b"\1", sibling, node) if i & 1 else H(b"\1", node, sibling)
        known, last = above, last >> 1
    need(not path, "long path")
    return known[0]


def ascends(numbers):
    return all(a < b for a, b in pairwise(numbers))


# Types. A key that ends in "?" is optional.


def count(value):
    return type(value) is int and 0 <= value < 2**53


def text(value):
    return type(value) is str


def name(value):
    return text(value) and re.fullmatch("[^\0-\x1f\x7f-\x9f]+", value) and len(value.encode()) <= 256


def hash_(value):
    return text(value) and len(unbase64(value)) == 32


def signature(value):
    return text(value) and len(unbase64(value)) == 64


def flag(value):
    return value is True


def one_of(words):
    return lambda value: value in words.split()


def word(words):
    return lambda value: text(value) and value.isascii() and value.lower() in f"{words} refine extends narrows".split()


def array(item, least=0):
    return lambda value: type(value) is list and len(value) >= least and all(map(item, value))


def row(*items):
    return lambda value: (
        type(value) is list and len(value) == len(items) and all(f(x) for f, x in zip(items, value, strict=True))
    )


def shaped(fields):
    checks = {key.rstrip("?"): check for key, check in fields.items()}
    required = {key for key in fields if not key.endswith("?")}
    return lambda value: (
        type(value) is dict and required <= set(value) <= set(checks) and all(checks[k](v) for k, v in value.items())
    )


PATH = array(hash_)
MEMBERSHIP = shaped({"positions": array(count), "path": PATH})
ANNEX_FIELDS = {
    "keys?": array(shaped({"leaf": text, "path": PATH}), 1),
    "anchors?": array(shaped({"checkpoint": text, "path": PATH, "tokens?": array(text, 1)}), 1),
}
PROOF_FIELDS = {
    "format": one_of("lineage-ledger/proof/1"),
    "subject": shaped({"scope": one_of("record history run"), "run": text, "name": text, "id": hash_}),
    "checkpoint": text,
    "records": array(shaped({"index": count, "leaf": text, "body?": text, "body_base64?": text}), 1),
    "path": PATH,
    "signed?": lambda value: type(value) is dict and value and all(map(MEMBERSHIP, value.values())),
    "sealed?": lambda value: type(value) is dict and value and all(map(MEMBERSHIP, value.values())),
    "consistency?": shaped({"checkpoint": text, "path": PATH}),
    "annex?": shaped(ANNEX_FIELDS),
}

ANY = 2**53
CITABLE = "evidence step edit decision message gap"
CITES = (f"{CITABLE} set", 0, ANY, False)  # the kinds, the least and most links, and whether they stay in the run
TRIGGER = ("message gap", 0, 1, False)
CONCLUSION = ("step edit decision message", 1, 1, False)
RECEIPT = "compression_transformation_receipt"
CONFIDENCE = {"confidence?": lambda value: count(value) and value <= 10**6}
RELATIONSHIP = word("supports contradicts qualifies synthesises synthesizes none")
ACT = word("assert inform propose question query challenge counter synthesise synthesize")
REVIEW = {"of_run?": name, "of_agent?": name}
TARGETS = {"targets": array(row(count, count), 1)}
ROOTS = {"records_root": hash_, "decisions": count, "evidence_aggregation_tree": hash_}
SIZES = {**ROOTS, "plain_bytes": count, "packed_bytes": count}

# Each kind's fields, links and body.
CONTRIBUTIONS = {
    "evidence": ({}, {"derived_from": CITES}, "always"),
    "step": (CONFIDENCE, {"derived_from": CITES}, "always"),
    "edit": ({"action": one_of("refine correct reframe"), "step": name, **CONFIDENCE},
             {"revises": ("step edit gap", 1, 24, True), "derived_from": CITES}, "always"),
    "decision": ({"decision_evidence_binding_hash": hash_, "outcome?": flag, "shown?": flag, **CONFIDENCE,
                  "exemption?": one_of("exploratory reverifiable")},
                 {"evidence": CITES, "derived_from": CITES}, "always"),
    "set": ({}, {"member": (CITABLE, 0, ANY, False), "subset": ("set", 0, ANY, False)}, "never"),
    "gap": ({}, {}, "always"),
    "message": ({"act?": ACT, "relationship?": RELATIONSHIP},
                {"trigger": TRIGGER, "responding_to": ("message gap set", 0, ANY, False), "derived_from": CITES,
                 "turn": ("turn", 0, 1, True)}, "always"),
    "link": ({"relationship": RELATIONSHIP}, dict.fromkeys(("from", "to"), ("message", 1, 1, True)), "optional"),
    "turn": ({"status": one_of("completed failed"), "duration": count, "prompt_commitment?": hash_,
              "output_commitment?": hash_}, {"trigger": TRIGGER, "produced": ("message set", 0, ANY, False)}, "always"),
}  # fmt: skip
OF_A_RUN = {
    "agent_signature": ({"count": count, "root": hash_, "key": hash_, "signature": signature}, {}, "never"),
    "subjects": ({}, {}, "always"),
    "continuation": ({}, {"continues": ("seal", 1, 1, False)}, "never"),
    "outcome": ({}, {"marks": ("decision", 1, 1, True)}, "never"),
    "seal": ({"records": count, "steps": count, "attribution_dag_hash": hash_, **ROOTS}, {}, "optional"),
}
NOTICES = {
    "agent_key": ({"agent?": name, "generation": count, "key?": hash_, "endorsement?": signature}, {}, "never"),
    "log_key": ({"generation": count, "position": count, "previous": hash_, "key": hash_, "endorsement": signature,
                 "salt?": hash_, "lost_size?": lambda value: count(value) and value, "lost_root?": hash_}, {}, "never"),
    "quarantine": (REVIEW, {"faulty": (CITABLE, 0, 1, False)}, "always"),
    "lift": (REVIEW, {"lifts": ("quarantine", 1, 1, False)}, "always"),
    "informational": ({"of_run": name}, {}, "always"),
    "rederivation": ({"of_run": name}, {"original": CONCLUSION, "rederived": CONCLUSION}, "always"),
    "hold": ({"of_run": name, "release?": flag}, {}, "always"),
    "erasure": ({**TARGETS, "of_run?": name}, {}, "always"),
    "summary": ({**TARGETS, **SIZES, "of_run": name, "algorithm": one_of("summary")},
                {"summarises": ("seal", 1, 1, False)}, "always"),
    RECEIPT: ({**dict.fromkeys(("number", "start", "stop", "level", "frame_bytes"), count), **SIZES,
               "algorithm": one_of("zstd")}, {}, "never"),
    "verification": ({"key": hash_, "post_compression_verification_signature": signature},
                     {"verifies": (f"{RECEIPT} summary", 1, 1, False)}, "never"),
}  # fmt: skip
KINDS = CONTRIBUTIONS | OF_A_RUN | NOTICES
RESTS_ON = {"evidence", "derived_from", "revises", "trigger", "responding_to", "member", "subset"}


def parse(raw):
    def distinct(pairs):
        need(len(dict(pairs)) == len(pairs), "repeated key")
        return dict(pairs)

    try:
        value = json.loads(raw.decode("utf-8-sig"), object_pairs_hook=distinct)
        json.dumps(value, ensure_ascii=False).encode()  # a lone surrogate is not UTF-8
    except (ValueError, RecursionError):
        raise Refused("JSON") from None
    return value


class Record:
    """An absent field reads as None."""

    def __init__(self, leaf, index=None):
        self.fields = fields = parse(leaf.encode())
        need(json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False) == leaf, "canonical form")
        need(len(leaf.encode()) <= 65_535 and type(fields) is dict and self.kind in list(KINDS), "kind")
        own, _, body = KINDS[self.kind]
        shape = {"v": lambda v: count(v) and v == 1, "kind": text, "links?": array(row(text, text, text, hash_), 1)}
        shape |= {"always": {"body": hash_}, "optional": {"body?": hash_}, "never": {}}[body]
        shape |= {} if self.kind in NOTICES else {"run": name}
        if self.kind in CONTRIBUTIONS:
            shape |= {"agent?": name, "actor?": one_of("human tool"), "imported?": flag, "inferred?": flag}
        if self.kind == "agent_signature":
            shape |= {"agent?": name}
        else:
            shape |= {"name": name, "time?": lambda time: count(time) and time}
        need(shaped(shape | own)(fields), "fields")
        self.leaf, self.index, self.id = leaf, index, H(b"\0", leaf.encode())
        self.signer = None if self.imported else self.agent
        self.targets_by_relation = []

    def __getattr__(self, field):
        return self.fields.get(field)

    def raw(self, field):
        return unbase64(self.fields.get(field, ""))

    def linked(self, relation):
        return [target for each, target in self.targets_by_relation if each == relation]

    def covers(self, index):
        return any(start <= index < stop for start, stop in self.targets or ())


def reach(records, relations=None):
    found, waiting = set(), list(records)
    while waiting:
        if (record := waiting.pop()) not in found:
            found.add(record)
            waiting += [to for relation, to in record.targets_by_relation if not relations or relation in relations]
    return found


def expansion(record, relation):
    return [each for each in reach(record.linked(relation), {"member", "subset"}) if each.kind != "set"]


def revisions(step, records):
    return [step, *(each for each in records if (each.kind, each.run, each.step) == ("edit", step.run, step.name))]


def step_leaf(revised):
    return H(b"\0", T("attribution-step"), len(revised).to_bytes(8), root([each.id for each in revised]))


def decision_leaf(decision):
    return H(b"\0", T("aggregated-decision"), decision.id, decision.raw("decision_evidence_binding_hash"))


TREES = {
    "records": ("run-records", "records_root"),
    "steps": ("attribution-dag", "attribution_dag_hash"),
    "decisions": ("evidence-aggregation", "evidence_aggregation_tree"),
}


def prefix(record, about):
    return f"{record.kind}/{H(T('topic'), (about or '').encode()).hex()[:32]}/"


def check_membership(tag, hashes, size, counted_root, membership):
    need(membership or len(hashes) == size, "not the whole tree")
    positions, path = (membership["positions"], membership["path"]) if membership else (range(size), [])
    need(H(T(tag), size.to_bytes(8), subset_root(positions, hashes, size, path)) == counted_root, tag)


def split_checkpoint(note):
    need(note.endswith("\n") and not re.search("[\0-\t\v-\x1f]", note), "note")
    signed, _, lines = note.rpartition("\n\n")
    head = re.fullmatch(r"(.+)\n(0|[1-9][0-9]{0,18})\n(.+)(\n.+)*", signed)
    signatures = [re.fullmatch(r"— ([^+\s]+) (\S{8,})", line) for line in lines[:-1].split("\n")]
    need(head and hash_(head[3]) and all(signatures) and len(signatures) <= 100, "checkpoint")
    lines = [(line[1], unbase64(line[2])) for line in signatures]
    return head[1], int(head[2]), unbase64(head[3]), (signed + "\n").encode(), lines


def check_consistency(old_size, old_root, size, new_root, path):
    """RFC 9162 section 2.1.4.2."""
    if old_size in (0, size):
        return need(not path and old_root == (new_root if old_size else H()), "consistency")
    path = [old_root] * (old_size.bit_count() == 1) + list(map(unbase64, path))
    need(path and old_size < size, "consistency")
    first, second, old, new = old_size - 1, size - 1, path[0], path[0]
    while first & 1:
        first, second = first >> 1, second >> 1
    for node in path[1:]:
        need(second, "consistency")
        if first & 1 or first == second:
            old, new = H(b"\1", node, old), H(b"\1", node, new)
            while first and not first & 1:
                first, second = first >> 1, second >> 1
        else:
            new = H(b"\1", new, node)
        first, second = first >> 1, second >> 1
    need((old, new, second) == (old_root, new_root, 0), "consistency")


class Rules:
    def __init__(self, origin, scope, run):
        self.origin, self.scope, self.run = origin, scope, run
        self.records, self.named = [], {}

    def check(self, record):
        self.check_shared_rules(record)
        getattr(self, f"rules_of_{record.kind}", lambda _: None)(record)

    def add(self, record):
        self.check(record)
        self.records.append(record)
        if record.name:
            self.named[record.run or "", record.name] = record

    def check_shared_rules(self, record):
        relations, run = KINDS[record.kind][1], record.run or ""
        for relation, to_run, to_name, to_id in record.links or ():
            if self.scope == "history" and record.kind in ("step", "edit") and relation == "derived_from":
                continue
            target = self.named.get((to_run, to_name))
            need(target and target.id == unbase64(to_id) and relation in relations, "link")
            kinds, _, _, same_run = relations[relation]
            need(target.kind in kinds.split() and (to_run == run or not same_run), "link's target")
            record.targets_by_relation.append((relation, target))
        need(all(least <= len(record.linked(each)) <= most for each, (_, least, most, _) in relations.items()), "links")
        need(not record.name or not {(run, record.name), (run, "@seal")} & self.named.keys(), "name taken, or sealed")
        need((record.name == "@seal") == (record.kind == "seal"), "@seal")
        if record.kind in NOTICES:
            about = record.of_run or record.of_agent or record.agent
            about = record.linked("verifies")[0].name if record.kind == "verification" else about
            need(record.name.startswith(prefix(record, about)), "prefix")
            record.suffix = record.name.removeprefix(prefix(record, about))

    def rules_of_edit(self, edit):
        need({each.step or each.name for each in edit.linked("revises")} == {edit.step}, "step")

    def rules_of_decision(self, decision):
        binding = H(T("decision-evidence-binding"), *sorted(each.id for each in expansion(decision, "evidence")))
        need(decision.raw("decision_evidence_binding_hash") == binding, "binding")
        need(decision.exemption != "reverifiable" or not decision.linked("evidence"), "reverifiable")

    def check_product(self, turn, product):
        need(turn.status == "completed" and product.kind == "message", "product")
        need((product.run, product.agent) == (turn.run, turn.agent), "product")

    def rules_of_turn(self, turn):
        for product in expansion(turn, "produced"):
            self.check_product(turn, product)

    def rules_of_message(self, message):
        for turn in message.linked("turn"):
            self.check_product(turn, message)

    def of_run(self, run):
        return [each for each in self.records if each.run == run and each.name]

    def rules_of_seal(self, seal):
        if (self.scope, self.run) != ("run", seal.run):
            return
        own = self.of_run(seal.run)
        steps = [each for each in own if each.kind in ("step", "decision", "message", "gap")]
        leaves = {
            "records": [each.id for each in own],
            "steps": [step_leaf(revisions(each, own)) for each in steps],
            "decisions": [decision_leaf(each) for each in own if each.kind == "decision"],
        }
        for tree, (tag, field) in TREES.items():
            need(own and (seal.fields[tree], seal.raw(field)) == (len(leaves[tree]), counted(tag, leaves[tree])), tag)

    def keys_of(self, agent):
        return [each for each in self.records if each.kind == "agent_key" and each.agent == agent]

    def rules_of_agent_signature(self, record):
        keys = self.keys_of(record.agent)
        need(keys and keys[-1].key == record.key, "agent's key")
        parts = self.origin, record.run, record.agent or "", record.count, record.raw("root").hex()
        check_signature(record.raw("key"), record.raw("signature"), M("agent-signature", *parts))

    def rules_of_agent_key(self, record):
        earlier = self.keys_of(record.agent)
        previous = earlier[-1].raw("key") if earlier else b""
        need(record.generation == len(earlier) and record.suffix == str(len(earlier)), "generation")
        need(record.key not in [each.key for each in earlier] if record.key else previous, "key")
        if record.endorsement:
            parts = self.origin, record.agent or "", record.generation, record.raw("key").hex()
            check_signature(previous, record.raw("endorsement"), M("agent-key-rotation", *parts))

    def check_handover(self, change, earlier):
        need(change.generation == len(earlier) + 1 and change.name == f"{prefix(change, '')}{len(earlier) + 1}", "name")
        need(not earlier or (change.previous == earlier[-1].key and change.position > earlier[-1].position), "order")
        need(change.key not in [each.previous for each in (*earlier, change)] and not change.links, "key")
        need(bool(change.lost_size) == bool(change.lost_root), "loss")
        parts = change.generation, change.position, change.raw("key").hex()
        lost = change.lost_size or 0, change.raw("lost_root").hex()
        signed = M("log-key-rotation", self.origin, *parts, *lost)
        check_signature(change.raw("previous"), change.raw("endorsement"), signed)

    def rules_of_log_key(self, change):
        self.check_handover(change, [each for each in self.records if each.kind == "log_key"])
        need(change.position == change.index, "position")

    def rules_of_quarantine(self, record):
        faulty = record.linked("faulty")
        need(not record.of_agent and faulty[0].run == record.of_run if faulty else record.of_agent, "quarantine")

    def rules_of_lift(self, lift):
        (ended,) = lift.linked("lifts")
        need((lift.of_run, lift.of_agent, lift.suffix) == (ended.of_run, ended.of_agent, ended.id.hex()), "lift")

    def rules_of_rederivation(self, record):
        original, again = record.linked("original"), record.linked("rederived")
        need(original[0].run == record.of_run != again[0].run, "runs")
        first = reach(original, RESTS_ON)
        agents = {each.agent for each in first if each.kind != "set"}
        for each in reach(again, RESTS_ON):
            shared = each.kind == "evidence" and (each in first or each.actor == "tool")
            attributed = each.kind != "gap" and each.agent
            need(each.kind == "set" or (attributed and (shared or each.agent not in agents)), "independence")

    def removed_by(self, notice):
        need(ascends([*(bound for pair in notice.targets for bound in pair), notice.index + 1]), "targets")
        return [each for each in self.records if notice.covers(each.index)]

    def rules_of_erasure(self, erasure):
        runs = {each.run or each.of_run for each in self.removed_by(erasure)}
        need(not erasure.of_run or runs <= {erasure.of_run}, "erasure's run")

    def rules_of_summary(self, summary):
        need(summary.linked("summarises")[0].run == summary.of_run, "summary's seal")
        needed = reach([each for each in self.records if each.kind == "decision" and not each.exemption], RESTS_ON)
        for each in self.removed_by(summary):
            need(each.kind in CONTRIBUTIONS and each.run == summary.of_run and each.body, "summary's target")
            need(each not in needed and not self.is_removed(each), "lineage")

    def rules_of_compression_transformation_receipt(self, receipt):
        need(receipt.suffix == str(receipt.number), "number")
        need(receipt.start < receipt.stop <= min(receipt.index, receipt.start + 8_192), "range")

    def rules_of_verification(self, record):
        need(record.suffix == record.raw("key").hex(), "name")
        signed = M("post-compression-verification", self.origin, record.linked("verifies")[0].id.hex())
        check_signature(record.raw("key"), record.raw("post_compression_verification_signature"), signed)

    def is_removed(self, record):
        return any(notice.covers(record.index) for notice in self.records)


class Verifier(Rules):
    beside = ()  # in a complete proof

    def __init__(self, proof, vkey):
        origin, self.size, self.root, _, _ = split_checkpoint(proof["checkpoint"])
        super().__init__(origin, proof["subject"]["scope"], proof["subject"]["run"])
        self.proof = proof
        self.check_checkpoints(vkey)
        records = [Record(each["leaf"], each["index"]) for each in proof["records"]]
        need(ascends([each.index for each in records]), "order")
        placed = sorted([*records, *self.beside], key=lambda each: each.index)
        indexes, ids = [each.index for each in placed], [each.id for each in placed]
        need(subset_root(indexes, ids, self.size, proof["path"]) == self.root, "root")
        about_hold = any(each.kind == "hold" and each.id == unbase64(proof["subject"]["id"]) for each in records)
        for record in records:
            if record.targets and not about_hold:
                self.check_holds(record)
            self.add(record)
            need(record.kind != "log_key" or record.id in [each.id for each in self.changes], "key change")
        self.check_stretches()
        self.check_bodies()
        self.check_subject()

    def check_holds(self, removal):
        held = set()
        for hold in (each for each in self.records if each.kind == "hold"):
            (held.discard if hold.release else held.add)(hold.of_run)
        need(removal.of_run not in held, "held run")
        while later := {each.run for each in self.records for to in each.linked("continues") if to.run in held} - held:
            held |= later
        kept = reach([each for each in self.records if (each.run or each.of_run) in held], RESTS_ON)
        need(not any(removal.covers(each.index) for each in kept), "held record")

    def check_checkpoints(self, vkey):
        annex, self.changes = self.proof.get("annex", {}), []
        for each in annex.get("keys", ()):
            change = Record(each["leaf"])
            need(change.kind == "log_key", "key change")
            need(subset_root([change.position], [change.id], self.size, each["path"]) == self.root, "key change")
            self.check_handover(change, self.changes)
            self.changes.append(change)
        key_name, _, typed = vkey.strip().split("+", 2)
        keys = [change.raw("previous") for change in self.changes[:1]] + [change.raw("key") for change in self.changes]
        keys = keys or [unbase64(typed)[1:]]
        need(key_name == self.origin and unbase64(typed)[1:] in keys, "another log")
        earlier = [*annex.get("anchors", ()), *filter(None, [self.proof.get("consistency")])]
        for each in [{"checkpoint": self.proof["checkpoint"], "path": []}, *earlier]:
            origin, size, old_root, signed, lines = split_checkpoint(each["checkpoint"])
            key = keys[sum(change.position < size for change in self.changes)]
            key_id = H(origin.encode(), b"\n\1", key)[:4]
            claims = [value[4:] for by, value in lines if (by, value[:4]) == (origin, key_id)]
            need(claims and origin == self.origin, "unsigned checkpoint")
            for claim in claims:
                check_signature(key, claim, signed)
            check_consistency(size, old_root, self.size, self.root, each["path"])

    def check_stretches(self):
        waiting, memberships = {}, dict(self.proof.get("signed", {}))
        for record in self.records:
            if record.kind in CONTRIBUTIONS:
                waiting.setdefault((record.run, record.signer), []).append(record)
            elif record.kind == "agent_signature":
                stretch = waiting.pop((record.run, record.agent), [])
                need(stretch and record.index - stretch[0].index <= 4_096, "stretch")
                ids, membership = [each.id for each in stretch], memberships.pop(str(record.index), None)
                check_membership("signed-records", ids, record.count, record.raw("root"), membership)
        need(not waiting and not memberships, "unsigned")

    def check_bodies(self):
        for record, given in zip(self.records, self.proof["records"], strict=True):
            need(not {"body", "body_base64"} <= given.keys(), "two bodies")
            if "body" in given or "body_base64" in given:
                stored = given["body"].encode() if "body" in given else unbase64(given["body_base64"])
                need(H(T("body"), stored) == record.raw("body") and not self.is_removed(record), "body")

    def check_subject(self):
        claim, sealed = self.proof["subject"], self.proof.get("sealed", {})
        subject, seal = self.named.get((claim["run"], claim["name"])), self.named.get((claim["run"], "@seal"))
        need(subject and subject.id == unbase64(claim["id"]), "subject")
        own, leaves = [subject], {}
        if self.scope == "run":
            own = self.of_run(subject.run)
            need(subject.run and own[-1] is subject, "last record")
            partly = [each for each in self.records if str(each.index) in self.proof.get("signed", {})]
            need(not seal or all(each.run != subject.run for each in partly), "signed and not sealed")
        elif self.scope == "history":
            need(seal and subject.kind in ("step", "gap"), "history")
            own = revisions(subject, self.records)
            leaves = {"steps": step_leaf(own)}
        elif seal and seal is not subject:
            leaves = {"records": subject.id}
            if subject.kind == "decision":
                leaves["decisions"] = decision_leaf(subject)
        receipts = [each for each in self.records if each.kind == RECEIPT and each.start <= subject.index < each.stop]
        if (self.scope, subject.kind, seal) != ("record", "decision", None):
            receipts = []
        need(sealed.keys() == ({"receipt"} if receipts else leaves.keys()), "sealed")
        for each in receipts:
            tag, field = TREES["decisions"]
            check_membership(tag, [decision_leaf(subject)], each.decisions, each.raw(field), sealed["receipt"])
        for tree, leaf in leaves.items():
            tag, field = TREES[tree]
            check_membership(tag, [leaf], seal.fields[tree], seal.raw(field), sealed[tree])
        own = [*own, *self.check_more(own)]
        carried = [each for each in self.records if each.kind in NOTICES or each.kind == "agent_signature"]
        reached = reach(carried if self.scope == "history" else own + carried)
        need(set(self.records) <= {*own, seal, *reached}, "a record with no part in it")

    def check_more(self, own):
        """Make the checks of a later version, and return the records that they add to the own ones."""
        return []


def verify(raw, vkey):
    """Return the proof's records, or raise Refused."""
    proof = parse(raw)
    need(shaped(PROOF_FIELDS)(proof), "shape")
    return Verifier(proof, vkey).records
