"""docs/format*.md name all that the code has, and a verifier that follows them agrees with ours."""

import json
import re
from base64 import b64encode

import pytest
from msgspec.inspect import LiteralType, UnionType, type_info

from ledger import InputError, Ledger, VerificationError, limits, verify_proof
from ledger.records.body import unpack_body
from ledger.records.codec import KINDS, decode_canonical
from ledger.records.kinds.argument import ACTS, RELATIONSHIPS
from ledger.records.kinds.base import Contribution, Record
from ledger.records.kinds.reasoning import Evidence
from ledger.records.kinds.retention import Erasure, Hold
from ledger.records.kinds.review import Quarantine
from ledger.records.kinds.run import Continuation, Subjects
from ledger.records.kinds.signing import AgentSignature
from ledger.records.roots import RunTrees
from ledger.records.rules import check_record
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import is_key_name
from ledger.tlog.merkle import node_hash, root_of
from ledger.tlog.note import sign_note
from ledger.verify.annex import Anchor, Annex, KeyChange, Stated
from ledger.verify.export.layout import FORMAT, Manifest
from ledger.verify.proof import ProofView
from ledger.verify.proof_file import (
    Completeness,
    Consistency,
    Leaf,
    Membership,
    OpenedSlot,
    ProofFile,
    ProvedRecord,
    Subject,
)
from ledger.verify.statement import AddLeaves
from tests.forge import ORIGIN, link
from tests.format import second_verifier
from tests.format.sample import record_every_kind
from tests.format.second_verifier import Refused, verify
from tests.support import ROOT, record_loan
from tests.verify.test_forgeries import FORGERIES, forge, last_of_run  # noqa: F401

CORE, RECORDS, FILES = ((ROOT / f"docs/format{page}.md").read_text() for page in ("", "-records", "-files"))
MONITOR = (ROOT / "docs/format-monitor.md").read_text()


def quoted(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def choices(field):
    types = field.type.types if isinstance(field.type, UnionType) else [field.type]
    return {value for each in types if isinstance(each, LiteralType) for value in each.values}


class TestThePages:
    @pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
    def test_a_kinds_row_has_its_fields_links_and_body(self, kind):
        (row,) = re.findall(rf"^\| `{kind.kind}` \|(.*)\|(.*)\| (\w+) \|$", RECORDS, re.MULTILINE)
        shared = (Contribution if issubclass(kind, Contribution) else Record).__struct_fields__
        fields = [field for field in type_info(kind).fields if field.name not in shared]
        assert quoted(row[0]) == {word for field in fields for word in (field.name, *choices(field))}
        assert set(re.findall(r"`(\w+)`\?", row[0])) <= {field.name for field in fields if not field.required}
        assert not any(field.required == (f"`{field.name}`?" in row[0]) for field in fields if "never" not in row[0])
        links = row[1].replace("citable", "`evidence` `step` `edit` `decision` `message` `gap`")
        assert quoted(links) == {word for name, each in kind.RELATIONS.items() for word in (name, *each.kinds)}
        assert row[2] == kind.BODY

    def test_the_shared_fields_and_words(self):
        assert {"kind", *Record.__struct_fields__} <= quoted(CORE)
        assert {*Contribution.__struct_fields__} - {*Record.__struct_fields__} <= quoted(RECORDS)
        assert {*ACTS, *RELATIONSHIPS} <= quoted(RECORDS)

    @pytest.mark.parametrize("part", [Stated, Completeness, OpenedSlot, Leaf, AddLeaves])
    def test_the_keys_of_what_a_monitor_adds(self, part):
        assert {word for field in type_info(part).fields for word in (field.name, *choices(field))} <= quoted(MONITOR)

    @pytest.mark.parametrize(
        "part", [ProofFile, Subject, ProvedRecord, Membership, Consistency, Annex, Anchor, KeyChange]
    )
    def test_the_keys_of_a_proof(self, part):
        assert {word for field in type_info(part).fields for word in (field.name, *choices(field))} <= quoted(FILES)

    def test_the_manifest_of_an_export(self):
        assert f'{{"format":"{FORMAT}","origin":<origin>,"bodies":<extent>}}' in FILES
        assert Manifest.__struct_fields__ == ("format", "origin", "bodies")
        assert choices(type_info(Manifest).fields[2]) <= quoted(FILES)

    def test_every_domain_tag(self):
        code = "".join(path.read_text() for path in ROOT.glob("ledger/**/*.py"))
        tags = re.findall(r'\btag\("([^"]+)"\)', code)
        assert len(set(tags)) == len(tags) > 0
        assert set(tags) <= quoted(CORE.partition("## Domain tags")[2].partition("\n## ")[0])

    def test_every_limit_of_the_format(self):
        section = (ROOT / "ledger/limits.py").read_text().partition("# Part of the format")[2].partition("\n\n")[0]
        values = [getattr(limits, name) for name in re.findall(r"^MAX_\w+", section, re.MULTILINE)]
        stated = re.findall(r"\d[\d,]*\d", CORE.partition("## Limits")[2])
        assert values and {f"{value:,}" for value in values} <= set(stated)

    def test_the_characters_of_a_signers_name(self):
        stated = CORE.partition("- A signer's name")[2].partition("\n- ")[0]
        ranges = re.findall(r"U\+(\w{4})(?:\s+to\s+U\+(\w{4}))?", stated)
        barred = {code for first, last in ranges for code in range(int(first, 16), int(last or first, 16) + 1)}
        characters = [*range(0xD800), *range(0xE000, 0x10100)]
        assert {code for code in characters if not is_key_name(chr(code))} == {ord("+"), *barred}

    def test_the_examples(self):
        _, leaf, body = re.findall(r"```text\n(.*?)```", CORE, re.DOTALL)
        assert decode_canonical(leaf.strip().encode()).name == "score"
        assert unpack_body(body.encode()).content == "Credit score 612"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with Ledger.create(tmp_path_factory.mktemp("format") / "audit", origin="example.com/test") as ledger:
        record_loan(ledger, "before")
        ledger.first_key, ledger.earlier = ledger.verifier_key, ledger.checkpoint
        ledger.loan = record_every_kind(ledger)
        yield ledger


def test_the_sample_has_every_kind(sample):
    assert {entry.record.kind for entry in sample._engine.view().entries()} == {kind.kind for kind in KINDS}


def test_the_second_verifier_accepts_real_proofs(sample):
    proofs = [sample.prove(record) for record in sample.records() if record.name]
    proofs += [
        sample.prove(run=run, withhold=withhold) for run in sample._engine.view().runs() for withhold in (False, True)
    ]
    proofs += [sample.prove(sample.loan.edit, history=True), sample.prove(sample.loan.decision, since=sample.earlier)]
    for proof in proofs:
        found = verify(bytes(proof), sample.first_key)
        assert [each.id.hex() for each in found] == [
            each.id for each in verify_proof(proof, sample.first_key).records()
        ]


def test_both_verifiers_take_positions_beyond_32_bits(forge):  # noqa: F811
    """The same records, as the right half of a log whose left half has 2^52 leaves."""
    forge.sign()
    proof, shift, left = json.loads(bytes(forge.proof(last_of_run(forge)))), 2**52, bytes(32)
    moved = Checkpoint(ORIGIN, shift + forge.view.size, node_hash(left, root_of(forge.hashes)))
    proof["checkpoint"] = sign_note(moved.text, forge.key, forge.signer).decode()
    proof["path"].append(b64encode(left).decode())
    for record in proof["records"]:
        record["index"] += shift
    raw = json.dumps(proof).encode()
    assert verify(raw, str(forge.key))[0].index == next(iter(verify_proof(raw, forge.key).records())).index == shift


def altered(value):
    """Yield copies of JSON data with one part changed, dropped or doubled."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in ("body", "body_base64", "consistency"):  # which a proof may go without
                yield {other: value[other] for other in value if other != key}
            yield from ({**value, key: changed} for changed in altered(item))
        yield {**value, "more": 1}
    elif isinstance(value, list):
        for at, item in enumerate(value):
            for parts in ([], [item, item], *([changed] for changed in altered(item))):
                yield value[:at] + parts + value[at + 1 :]
    elif isinstance(value, str):
        middle = len(value) // 2
        yield value[:middle] + "AB"[value[middle : middle + 1] == "A"] + value[middle + 1 :]
    else:
        yield from (value + 1, float(value))


@pytest.mark.parametrize("scope", ["record", "run", "history"])
def test_both_verifiers_refuse_altered_proofs(ledger, scope):
    record_loan(ledger, "before")
    since, loan = ledger.checkpoint, record_loan(ledger)
    subject = {"record": loan.decision, "run": loan.run, "history": loan.edit}[scope]
    proof = json.loads(bytes(ledger.prove(subject, history=scope == "history", since=since)))
    assert verify(json.dumps(proof).encode(), ledger.verifier_key)
    for changed in altered(proof):
        raw = json.dumps(changed).encode()
        with pytest.raises(Refused):
            verify(raw, ledger.verifier_key)
        with pytest.raises(VerificationError):
            verify_proof(raw, ledger.verifier_key)


@pytest.mark.parametrize("cause", [None, *(cause for cause in FORGERIES if cause != "is unsafe")])
def test_the_second_verifier_refuses_what_the_operator_forged(forge, cause):  # noqa: F811
    FORGERIES.get(cause, lambda _: None)(forge)
    forge.sign()
    raw = bytes(forge.proof(last_of_run(forge)))
    if cause is None:
        assert len(verify(raw, str(forge.key))) == forge.view.size
    else:
        with pytest.raises(Refused):
            verify(raw, str(forge.key))


def verdicts(forge, proof):  # noqa: F811
    """Return whether our verifier accepts the proof, and whether the second does."""
    ours = accepts(lambda raw: verify_proof(raw, forge.key), bytes(proof), VerificationError)
    return ours, accepts(lambda raw: verify(raw, str(forge.key)), bytes(proof), Refused)


@pytest.mark.parametrize("held", ["r", "citing", "continued", "named", "apart"])
@pytest.mark.parametrize("excuse", [None, "released", "hold as subject"])
def test_both_verifiers_judge_an_erasure_by_the_holds_in_the_proof(forge, held, excuse):  # noqa: F811
    """The erased record is in run r. Only the hold on the run `apart` has no bearing on it."""

    def notice(kind, about, *fields, name="1", **named):
        return forge.add(kind(*fields, v=1, name=kind.prefix(about) + name, of_run=about, **named), "why")

    target = forge.e1
    citing = forge.add(Evidence(v=1, run="citing", name="e", agent="a", links=(link("derived_from", target),)), "text")
    notice(Quarantine, "citing", links=(link("faulty", citing),))  # which brings it into the proof
    forge.sign()
    left_out = []
    if held == "continued":
        left_out = [forge.add(Subjects(v=1, run="continued", name="people"), [])]
        seal = forge.seal("continued")
        forge.add(Continuation(v=1, run="r", name="@continues", links=(link("continues", seal),)))
    hold = notice(Hold, held)
    if excuse == "released":
        notice(Hold, held, name="2", release=True)
    if held == "named":  # the target is not in the proof, so only the erasure's own run tells
        left_out = [target := forge.add(Subjects(v=1, run="named", name="people"), [])]
    notice(Erasure, "named" if held == "named" else "", ((target.index, target.index + 1),))
    del forge.view.bodies[target.index]
    if excuse == "hold as subject":
        others = [each for each in forge.view.added if each.record.kind not in ("hold", "erasure")]
        proof = forge.proof(hold, "record", without=others)
    else:
        proof = forge.proof(last_of_run(forge), without=left_out)
    assert verdicts(forge, proof) == (bool(excuse) or held == "apart",) * 2


@pytest.mark.parametrize("sealed", [False, True])
def test_both_verifiers_refuse_a_seal_that_leaves_out_a_signed_record(forge, sealed):  # noqa: F811
    signature, trees = forge.view.added[-1], RunTrees([forge.e1, forge.e2])
    if sealed:
        listed = {"records_root": trees.records_root, "attribution_dag_hash": trees.attribution_dag_hash}
        last = forge.seal("r", records=2, steps=0, **listed)
    signed = {signature.index: Membership([0, 1], [forge.step.hash])}
    proof = forge.proof(last if sealed else forge.e2, without=[forge.step], signed=signed)
    assert verdicts(forge, proof) == (not sealed,) * 2


@pytest.mark.parametrize(
    ("section", "module"),
    [("Verifying a proof", "proof"), ("Complete proofs", "completeness"), ("Verifying an export", "audit/audit")],
)
def test_the_code_numbers_its_checks_as_the_page_does(section, module):
    steps = re.findall(r"^(\d+)\. ", (FILES + MONITOR).partition(f"# {section}")[2].partition("\n#")[0], re.MULTILINE)
    assert re.findall(r"^ +# (\d+)\. ", (ROOT / f"ledger/verify/{module}.py").read_text(), re.MULTILINE) == steps != []


def variants(leaf, donors):
    """Yield the leaf with one field dropped, spelled out as a default, or taken from another record."""
    fields = json.loads(leaf)
    changed = [{other: fields[other] for other in fields if other != key} for key in fields]
    changed += [{**fields, key: value} for key in fields for value in (None, False, 0, "", [], 2**53)]
    changed += [{**fields, key: value} for key, values in donors.items() for value in values]
    changed += [{**fields, "links": fields.get("links", []) + links} for links in donors["links"]]
    return {json.dumps(each, sort_keys=True, separators=(",", ":"), ensure_ascii=False) for each in changed}


def accepts(check, leaf, refusal):
    try:
        check(leaf)
    except refusal:
        return False
    return True


def test_the_rules_of_the_pages_are_the_rules_of_the_code(sample):
    entries = list(sample._engine.view().entries())
    donors = {}
    for entry in entries:
        for key, value in json.loads(entry.leaf).items():
            values = donors.setdefault(key, [])
            if value not in values and not (values and key in ("time", "body")):
                values.append(value)
    ours, theirs = ProofView(sample.origin), second_verifier.Rules(sample.origin, "run", "loan")
    ours.whole_run = "loan"

    def by_the_code(leaf):
        check_record(ours, record := decode_canonical(leaf.encode()))
        if type(record) is AgentSignature:
            record.check_signature(sample.origin)

    def by_the_pages(leaf):
        theirs.check(second_verifier.Record(leaf, ours.size))

    for entry in entries:
        for leaf in variants(entry.leaf, donors):
            assert accepts(by_the_code, leaf, InputError) == accepts(by_the_pages, leaf, Refused), leaf
        ours.add(entry, check_record(ours, entry.record), None)
        theirs.add(second_verifier.Record(entry.leaf.decode(), entry.index))
