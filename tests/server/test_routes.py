import gzip
import re
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import InputError, verify_proof
from ledger.client.transport import Transport
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import check_consistency, check_inclusion
from tests.server.helpers import EVERYTHING, begin, event, make_token, serving, signed, until
from tests.support import record_loan


@pytest.fixture
def token(site):
    return site.token(**EVERYTHING)


def test_events_get_receipts_and_a_retry_adds_nothing(site, token):
    events = [event("a"), event("d", kind="decision", evidence=["a"]), {"kind": "seal", "run": "run"}]
    first = site.post("/v1/events", token, events).json
    for record in first["records"]:
        assert verify_proof(record["receipt"].encode(), key=site.key).get(record["name"], run="run").id == record["id"]
    assert site.post("/v1/events", token, events).json == first
    assert site.post("/v1/events", token, [event("a", content="other")]).status == 409


def test_signed_leaves_get_receipts_and_a_retry_adds_nothing(site, token):
    request = {**signed(site.ledger.origin, lambda author: author.evidence("text", name="a")), "receipts": True}
    first, again = (site.post("/v1/records", token, request).json for _ in range(2))
    assert (first["indexes"], again["indexes"], site.ledger.size) == ([0, 1, 2], [0, 1, None], 3)
    assert verify_proof(again["receipts"][1].encode(), key=site.key).get("a", run="run").index == 1


@pytest.mark.parametrize(
    ("verdict", "query"),
    [
        ("dispute", {"record": "verdict", "evidence": "income"}),
        ("attribution", {}),
        ("attribution", {"record": "verdict"}),
        ("lineage", {}),
        ("argument", {}),
        ("blame", {"record": "verdict"}),
        ("impact", {"record": "income"}),
        ("impact", {"source": "bureau"}),
        ("trace", {"value": "612"}),
    ],
)
def test_a_verdict_is_the_commands(site, token, cli, address, verdict, query):
    record_loan(site.ledger)
    debate = site.ledger.run("debate").agent("analyst")
    debate.message("Risk is high", act="assert")
    query = {"run": "debate" if verdict == "argument" else "loan", **query}

    def ask(query):
        path, is_private = f"/v1/{verdict}", query.keys() & {"source", "value"}
        return site.post(path, token, query) if is_private else site.get(path, token, **query)

    served = ask(query).json
    printed = cli(verdict, address, "--json", *(f"--{name}={value}" for name, value in query.items())).json
    assert len(served) > 3 and served.items() <= printed.items()
    assert ask({**query, "run": "missing"}).status == 404
    assert site.get(f"/v1/{verdict}", site.token(agents=["analyst"]), **query).status == 403


def test_no_verdict_gives_text_to_a_token_for_proofs(site):
    run = site.ledger.run("run", subjects=["PRIVATE"])
    agent, secret = run.agent("analyst"), {"metadata": {"PRIVATE": "PRIVATE"}}
    source = agent.evidence("PRIVATE", name="e", source="PRIVATE", **secret)
    step = run.agent(None).edit(agent.propose("PRIVATE", rejected=["PRIVATE"]), "PRIVATE too", action="correct")
    agent.decide("PRIVATE", name="d", evidence=[source], derived_from=[step], outcome=True, **secret)
    site.ledger.quarantine(source, reason="PRIVATE")
    run.seal("PRIVATE")
    site.ledger.erase(run="run", record="e", reason="PRIVATE", by="PRIVATE")
    token = site.token(proofs=True)
    for verdict, query in {"dispute": {"record": "d", "evidence": "e"}, "attribution": {}, "lineage": {}}.items():
        reply = site.get(f"/v1/{verdict}", token, run="run", **query)
        assert reply.status == 200 and b"PRIVATE" not in reply.body
    assert site.get("/v1/argument", token, run="run").status == 403


def test_a_token_for_proofs_gets_the_graph_and_no_way_to_the_text(site):
    run = site.ledger.run("run")
    source = run.agent("analyst").evidence("The PRIVATE account is DE-4711-0815", name="e", source="PRIVATE")
    step = run.agent("analyst").propose("PRIVATE", derived_from=[source])
    edit = run.agent("editor").edit(step, "PRIVATE too", action="correct", name="edit", reason="PRIVATE")
    run.agent("judge").decide("Pay to DE-4711-0815", name="d", evidence=[source], derived_from=[edit])
    proofs, bodies = site.token(proofs=True), site.token(bodies=True)
    for route, query in [("blame", {"record": "edit"}), ("dispute", {"record": "d", "evidence": "e"})]:
        bare, full = (site.get(f"/v1/{route}", token, run="run", **query) for token in (proofs, bodies))
        assert bare.json["records"] == full.json["records"] != []
        assert re.search(b"PRIVATE|DE-4711", full.body) and not re.search(b"PRIVATE|DE-4711", bare.body)
    assert [each["name"] for each in site.get("/v1/impact", proofs, agent="editor").json["records"]] == ["d"]
    assert site.get("/v1/trace", proofs, run="run").status == 403


@pytest.mark.parametrize(
    ("route", "private"),
    [
        *(("runs/search", {name: "Ada"}) for name in ("subject", "thread", "grep")),
        ("runs/search", {"where": ["who=Ada"]}),
        *(("impact", {name: "Ada"}) for name in ("source", "grep")),
        ("trace", {"run": "hers", "value": "Ada"}),
    ],
)
def test_a_search_of_text_needs_a_post_and_the_right_to_read_it(site, route, private):
    agent = site.ledger.run("hers", subjects="Ada").agent("a")
    agent.decide("Ada", evidence=[agent.evidence("Ada", source="Ada", metadata={"who": "Ada", "thread_id": "Ada"})])
    site.ledger.run("other").agent("a").evidence("Bob")
    proofs, bodies, path = site.token(proofs=True), site.token(bodies=True), f"/v1/{route}"
    in_address, found = site.get(path, bodies, **private), site.post(path, bodies, private)
    assert in_address.status == 400 and "POST" in in_address.json["error"]
    assert found.status == 200 and b'"hers"' in found.body and b'"other"' not in found.body
    assert site.post(path, proofs, private).status == 403


def test_a_client_puts_no_subject_in_an_address(site, client, monkeypatch):
    site.ledger.run("hers", subjects="Ada").agent("a").evidence("x")
    targets, exchange = [], Transport._exchange
    monkeypatch.setattr(Transport, "_exchange", lambda self, to, body: targets.append(to) or exchange(self, to, body))
    assert [each.run for each in client.find_runs(subject="Ada")] == ["hers"]
    assert targets == ["/v1/runs/search"]


def test_runs_come_in_pages(site, token, cli, address):
    for number in range(5):
        site.ledger.run(f"r{number}").agent("a").evidence("x", metadata={"odd": number % 2, "big": number > 1})
    first = site.get("/v1/runs/search", site.token(proofs=True), limit=3).json
    second = site.get("/v1/runs/search", token, limit=3, start=first["next"]).json
    assert first["runs"] + second["runs"] == cli("runs", address, "--json").lines and second["next"] is None
    both = site.post("/v1/runs/search", token, {"where": ["odd=1", "big=true"], "sealed": False}).json
    assert [each["run"] for each in both["runs"]] == ["r3"]
    assert site.get("/v1/runs", token).json == [f"r{number}" for number in range(5)]
    assert site.get("/v1/runs/search", token, limit=1001).status == 400
    assert site.get("/v1/runs/search", site.token(agents=["a"])).status == 403


def test_the_tiles_are_those_of_an_export(site, token, tmp_path):
    with site.ledger.batch():
        for _ in range(600):
            site.ledger.run("run").agent("analyst").evidence("text")
    site.ledger.export(tmp_path / "out")
    files = [each for each in (tmp_path / "out" / "tile").rglob("*") if each.is_file()]
    assert len(files) == 7
    for file in [*files, tmp_path / "out" / "checkpoint"]:
        assert site.get(f"/{file.relative_to(tmp_path / 'out')}", token).body == file.read_bytes()
    assert {site.get(f"/tile/{path}", token).status for path in ("0/002", "entries/002.p/200", "9/000", "x")} == {404}


def test_inclusion_and_consistency_proofs(site, token):
    loan = record_loan(site.ledger)
    old, new = (
        Checkpoint.unverified(each) for each in (loan.score.receipt.checkpoint, site.ledger.checkpoint.encode())
    )

    def path(route, **query):
        return [*map(b64decode, site.get(route, token, size=new.size, **query).json["path"])]

    entry = loan.decision.entry
    check_inclusion(entry.hash, entry.index, new.size, path("/v1/inclusion", index=entry.index), new.root)
    check_consistency(old.size, new.size, path("/v1/consistency", since=old.size), old.root, new.root)
    assert site.get("/v1/inclusion", token, index=0, size=new.size + 1).status == 404
    for index in (new.size, -1, "x"):
        assert site.get("/v1/inclusion", token, index=index, size=new.size).status == 400


def test_the_description_and_the_metrics(site, token):
    reply = site.get("/openapi.json", token)
    assert set(reply.json["paths"]) == {"/health", *(each.path.replace(":path", "") for each in site.service.endpoints)}
    for section, name in re.findall(r'"#/components/(\w+)/([^"]+)"', reply.body.decode()):
        assert name in reply.json["components"][section]
    decision = reply.json["components"]["schemas"]["DecisionEvent"]
    assert decision["required"] == ["agent", "content", "kind", "name", "run"]
    assert decision["properties"]["outcome"] == {"type": "boolean"} and "thesis" not in decision["properties"]
    site.post("/v1/events", token, [event("a")])
    metrics = site.get("/metrics", token).body.decode()
    assert "ledger_open_runs 1.0" in metrics and "ledger_backup_age_seconds +Inf" in metrics
    assert "ledger_log_size 3.0" in metrics and '_count{route="/v1/events",status="200"} 1.0' in metrics


def test_an_oversized_request_is_refused_before_it_is_read(ledger, tmp_path):
    with serving(ledger, tmp_path, max_request_bytes=10_000) as site:
        token = site.token(**EVERYTHING)
        assert begin(site, token, 10_001).getresponse().status == 413
        assert site.request("POST", "/v1/events", token, iter([b" " * 6_000] * 2)).status == 413  # chunked
        assert site.post("/v1/events", token, gzip.compress(b" " * 10_001)).status == 413
        with site.client(token) as client:
            agent = client.run("run").agent("analyst")
            with pytest.raises(InputError, match="more than 10,000 bytes"):
                agent.evidence("x" * 5_000_000)
            assert agent.evidence("small").index == 1


def test_overload_gets_429_and_a_client_waits_it_out(ledger, tmp_path, requests):
    token = make_token(ledger, **EVERYTHING)
    with serving(ledger, tmp_path, max_requests=4) as site, site.client(token) as client, ThreadPoolExecutor() as pool:
        agent = client.run("run").agent("analyst")
        agent.evidence("first")
        stalled = [begin(site, token, 10) for _ in range(2)]
        until(lambda: site.service.intake.requests == 2)
        reply = site.post("/v1/events", token, [event("a")])
        assert (reply.status, reply.headers["retry-after"], site.get("/health", None).status) == (429, "1", 200)
        waiting = pool.submit(agent.evidence, "second")
        until(lambda: requests.count("/v1/records") > 2)
        for connection in stalled:
            connection.close()
        assert waiting.result().index == 3


def test_a_stalled_upload_gives_up_its_place(ledger, tmp_path):
    with serving(ledger, tmp_path, upload_seconds=0.05) as site:
        assert begin(site, site.token(**EVERYTHING), 10).getresponse().status == 408
        assert (site.service.intake.requests, site.service.intake.held) == (0, 0)
