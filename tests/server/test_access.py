import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from ledger import Ed25519Signer, Ledger
from ledger.client import ForbiddenError
from ledger.recording.marks import draft_seal
from ledger.records.codec import KINDS, decode, encode
from ledger.records.kinds.base import Notice
from ledger.records.kinds.signing import AgentKey
from ledger.server.service.access import check_allowed
from ledger.server.service.tokens import id_of, revoke_token
from ledger.wire import Grant
from tests.server.helpers import EVERYTHING, event, serving, signed
from tests.support import overwrite, record_loan


def one_record(author):
    author.evidence("text", name="a")


def test_every_route_but_health_needs_a_valid_token(site):
    token = site.token(**EVERYTHING)
    wrong = [None, "nonsense", token[:-1], token + "0", f"llt_{id_of(token)}_", "\xff"]
    for method, path in [("GET", "/missing"), *((each.method, each.path) for each in site.service.endpoints)]:
        for bad in wrong:
            reply = site.request(method, path, bad)
            assert (reply.status, reply.headers["www-authenticate"]) == (401, "Bearer"), path
    assert site.request("GET", "/checkpoint", None, headers={"Authorization": f"Basic {token}"}).status == 401
    assert site.get("/health", None).json == {"status": "ok"}


def test_each_scope_opens_only_its_routes(site):
    record_loan(site.ledger)
    tokens = [site.token(), site.token(agents=["analyst"]), site.token(proofs=True), site.token(bodies=True)]
    record = {"run": "loan", "record": "verdict"}

    def statuses(path, **query):
        return [site.get(path, token, **query).status for token in tokens]

    def posted(path, body):
        return [site.post(path, token, body).status for token in tokens]

    for path in ("/checkpoint", "/metrics", "/openapi.json", "/v1/log"):
        assert statuses(path) == [200] * 4
    for path, query in {"/v1/proof": record, "/v1/receipt": record, "/v1/runs": {}, "/tile/0/000.p/1": {}}.items():
        assert statuses(path, **query) == [403, 403, 200, 200]
    assert statuses("/v1/record", **record) == statuses("/v1/proof", **record, bodies="true") == [403, 403, 403, 200]
    assert posted("/v1/lookup", {"run": "loan"}) == [403, 200, 200, 200]
    assert posted("/v1/lookup", {"run": "loan", "bodies": True}) == [403, 403, 403, 200]
    assert posted("/v1/events", [event("a")]) == [403, 200, 403, 403]
    assert b"Decline" not in site.get("/v1/proof", tokens[2], **record, other_runs="true").body
    assert not any("body" in each for each in site.post("/v1/lookup", tokens[2], {"run": "loan"}).json["records"])


@pytest.mark.parametrize(
    "made", [{"agent": "reviewer"}, {"agent": "reviewer", "imported": True}, {"agent": None}], ids=str
)
def test_no_leaf_of_another_agent_is_taken(site, made):
    token = site.token(agents=["analyst"], runs=True)
    request = signed(site.ledger.origin, one_record, **made)
    for leaf, body in zip(request["leaves"], request["bodies"], strict=True):
        assert site.post("/v1/records", token, {"leaves": [leaf], "bodies": [body]}).status == 403
    assert site.ledger.size == 0


def test_a_token_that_may_name_anyone_signs_as_nobody(site):
    token = site.token(import_as_anyone=True)
    request = signed(site.ledger.origin, one_record)
    for leaf, body in zip(request["leaves"], request["bodies"], strict=True):
        assert site.post("/v1/records", token, {"leaves": [leaf], "bodies": [body]}).status == 403
    assert site.post("/v1/events", token, [event("a"), event("b", None)]).status == 200


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (event("b", "reviewer"), "agent 'reviewer'"),
        (event("b", None), "an unknown contributor"),
        (event("@subjects"), "reserved"),
        (event("waiting/1"), "reserved"),
        (event("waited/other"), "reserved"),
        ({"kind": "seal", "run": "run"}, "manage runs"),
        ({"kind": "subjects", "run": "run", "subjects": ["someone"]}, "manage runs"),
        ({"kind": "outcome", "run": "run", "name": "o", "decision": "a"}, "manage runs"),
    ],
)
def test_events_beyond_the_token_are_refused_whole(site, refused, reason):
    lines = "\n".join(map(json.dumps, [event("a"), refused])).encode()
    reply = site.post("/v1/events", site.token(agents=["analyst"]), lines)
    assert reply.status == 403 and "line 2" in reply.json["error"] and reason in reply.json["error"]
    assert site.ledger.size == 0


@pytest.mark.parametrize("kind", [kind for kind in KINDS if issubclass(kind, Notice) and kind is not AgentKey])
def test_no_token_adds_a_notice(kind):
    required = {field.name: None for field in msgspec.structs.fields(kind) if field.required}
    widest = Grant(frozenset(["analyst"]), frozenset([None]), True, True, True, True)
    for agent in ("analyst", None):
        with pytest.raises(ForbiddenError, match="only the operator"):
            check_allowed(widest, [kind(**{**required, "agent": agent})])


def test_a_stolen_token_cannot_replace_the_agents_key(site):
    token, old, new = site.token(agents=["analyst"]), Ed25519Signer.generate(), Ed25519Signer.generate()
    origin = site.ledger.origin
    assert site.post("/v1/records", token, signed(origin, one_record, key=old)).status == 200
    change = AgentKey(1, new.public_key, v=1, name=AgentKey.name_of("analyst", 1), agent="analyst")

    def send(record):
        return site.post("/v1/records", token, {"leaves": [encode(record)], "bodies": [None]}).status

    other = signed(origin, one_record, key=new, run="other")
    assert site.post("/v1/records", token, other).status == 409
    assert site.post("/v1/records", token, {name: items[1:] for name, items in other.items()}).status == 400
    assert send(change) == send(replace(change, key=None)) == 403
    assert send(replace(change, endorsement=new.sign(change.endorsed_text(origin)))) == 400
    assert send(replace(change, generation=0)) == 400
    assert send(replace(change, endorsement=old.sign(change.endorsed_text(origin)))) == 200
    assert site.post("/v1/records", token, {name: items[1:] for name, items in other.items()}).status == 200
    site.audit()


def _leaf(at, **fields):
    def change(request):
        request["leaves"][at] = encode(replace(decode(request["leaves"][at]), **fields))

    return change


def _drop(at):
    return lambda request: [items.pop(at) for items in request.values()]


def _body(stored):
    return lambda request: request["bodies"].__setitem__(1, stored)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (_leaf(2, signature=bytes(64)), "is not valid"),
        (_leaf(2, count=2), "does not cover"),
        (_leaf(2, run="other"), "no agent signature covers"),
        (_leaf(1, time=1), "does not cover"),
        (_leaf(1, name="a\n"), "control character"),
        (_leaf(1, run=""), "run's name"),
        (_leaf(0, key=bytes(32)), "unsafe"),
        (_drop(2), "no agent signature covers"),
        (_drop(0), "no registered key"),
        (_body(None), "commitment"),
        (_body(b'{"salt":"AAAAAAAAAAAAAAAAAAAAAAAA","form":"text","size":1}\nx\n'), "commitment"),
        (_body(b""), "malformed"),
        (
            _body(b'{"salt":"AAAAAAAAAAAAAAAAAAAAAAAA","form":"json","size":600}\n%b\n' % (b"[" * 300 + b"]" * 300)),
            "nested",
        ),
        (lambda request: request["leaves"].__setitem__(1, request["leaves"][1] + b" "), "canonical"),
        (lambda request: request["bodies"].pop(), "3 leaves and 2 bodies"),
    ],
)
def test_what_an_audit_would_refuse_never_enters(site, spoil, reason):
    request = signed(site.ledger.origin, one_record)
    spoil(request)
    reply = site.post("/v1/records", site.token(agents=["analyst"]), request)
    assert reply.status == 400 and reason in reply.json["error"]
    assert site.ledger.size == 0


def test_a_signature_for_another_log_is_refused(site):
    reply = site.post("/v1/records", site.token(agents=["analyst"]), signed("example.com/other", one_record))
    assert reply.status == 400 and "is not valid" in reply.json["error"]


def test_a_seal_cannot_be_backdated(site, client):
    client.run("run").agent("analyst").evidence("a")
    seal = replace(draft_seal("run").draft, time=10**15)
    reply = site.post("/v1/records", site.token(runs=True), {"leaves": [encode(seal)], "bodies": [None]})
    assert reply.status == 400 and "clock" in reply.json["error"]


def test_the_command_makes_lists_and_revokes_tokens_of_a_running_service(site, cli, address):
    assert site.get("/checkpoint", site.token()).status == 200
    token = cli("token", "create", address, "--agent", "analyst", "--adapter", "--label", "host 1").out.strip()
    with site.client(token) as client:
        client.run("run").agent("user").evidence("a")
        assert (
            "write as analyst; import as (unknown), application, history, human, system, user"
            in cli("token", "list", address).out
        )
        assert cli("token", "revoke", address, id_of(token)).code == 0
        with pytest.raises(ForbiddenError, match="revoked"):
            client.run("run").agent("analyst").evidence("b")
    listed = cli("token", "list", address, "--json").json["tokens"][1]
    assert listed["label"] == "host 1" and listed["revoked"] and "digest" not in listed
    assert cli("token", "revoke", address, "0123").code == cli("token", "create", address, "--agent", "").code == 2


def test_a_restore_does_not_bring_a_revoked_token_back(site, tmp_path):
    revoked, kept = site.token(), site.token()
    site.ledger.backup(tmp_path / "copy")
    revoke_token(site.ledger, revoked)
    with (
        Ledger.open(tmp_path / "copy", keys=site.ledger._engine.keys_place) as copy,
        serving(copy, tmp_path) as restored,
    ):
        assert [restored.get("/checkpoint", token).status for token in (revoked, kept)] == [401, 200]


def test_no_file_holds_a_token(site, address):
    secret = site.token(**EVERYTHING).rpartition("_")[2]
    stored = site.ledger._engine.backend.get(b"T")
    assert stored and secret.encode() not in stored
    for file in Path(f"{address}.keys").rglob("*"):
        assert not file.is_file() or secret.encode() not in file.read_bytes()


def test_writing_to_the_store_does_not_widen_a_token(site):
    token = site.token(proofs=True)
    overwrite(site.ledger, {b"T": site.ledger._engine.backend.get(b"T").replace(b'"bodies":false', b'"bodies":true')})
    assert site.get("/v1/log", token).status == 401


def test_a_token_opens_no_other_ledger(site, tmp_path):
    with (
        Ledger.create(tmp_path / "other", keys=site.ledger._engine.keys_place) as other,
        serving(other, tmp_path) as second,
    ):
        assert second.get("/checkpoint", site.token()).status == 401


def test_plain_http_is_served_only_on_loopback(cli, ledger, address, monkeypatch):
    asked = []

    def refuse(where, **_):
        asked.append(where)
        raise OSError("not in this test")

    monkeypatch.setattr("socket.create_server", refuse)
    outcome = cli("serve", address, "--host", "192.0.2.1")
    assert (outcome.code, asked) == (2, []) and "unencrypted" in outcome.err
    assert cli("serve", address).code == 3
    assert asked == [("127.0.0.1", 8471)]
