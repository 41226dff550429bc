import asyncio
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ledger import (
    AsyncClient,
    ConflictError,
    Ed25519Signer,
    InputError,
    Ledger,
    NotFoundError,
    StorageError,
    VerifierKey,
    verify_proof,
)
from ledger.client import Client, ForbiddenError
from ledger.client.transport import Transport
from ledger.limits import MAX_LOOKUP
from tests.server.helpers import EVERYTHING, serving
from tests.support import record_loan


def test_a_run_is_recorded_as_an_embedded_ledger_records_it(site, client):
    loan = record_loan(client)

    def outline(ledger):
        return [(each.kind, each.name, each.agent, each.content) for each in ledger.records(run="loan")]

    with Ledger.create(site.folder / "embedded") as embedded:
        record_loan(embedded)
        assert outline(site.ledger) == outline(embedded)
    assert loan.run.sealed
    assert site.ledger.get(loan.decision).index == loan.decision.index
    assert site.audit().dispute("verdict", "income", run="loan").relation == "indirect"
    assert bytes(client.prove(loan.decision)) == bytes(site.ledger.prove(loan.decision))
    assert client.get("income", run="loan").content == {"income": 41000}
    assert client.runs() == ["loan"]
    assert client.checkpoint == site.ledger.checkpoint


def test_proofs_of_each_scope_verify(site, client):
    loan = record_loan(client)
    assert verify_proof(bytes(client.prove(loan.run)), key=site.key).get("unused", run="loan").content
    assert client.prove("risk-2", run="loan", history=True).subject.name == "risk"
    assert all(each.body is None for each in client.prove(loan.decision, withhold=True).records)
    assert client.prove(loan.score, since=loan.score.receipt.checkpoint).consistency
    assert client.receipt("score", run="loan") == loan.score.receipt


def test_every_receipt_of_batches_of_many_sizes_verifies_offline(site, client):
    agent, handles = client.run("run").agent("analyst"), []
    for size in (1, 2, 3, 5, 64, 1, 70):
        with client.batch():
            handles += [agent.evidence("text", name=f"{len(handles)}-{n}") for n in range(size)]
            handles.append(agent.evidence("text", name="0-0"))  # a repeat, far from the others
    client.close()
    for handle in handles:
        assert handle.receipt.verify(site.key).get(handle.name, run="run").index == handle.index


def test_the_agents_key_is_its_own_and_can_be_pinned(site, client):
    own = Ed25519Signer.generate()
    run = client.run("run")
    first, second = run.agent("analyst").evidence("a"), run.agent("reviewer", key=own).evidence("b")
    pins = {"analyst": client.agent_key("analyst"), "reviewer": str(VerifierKey.ed25519("reviewer", own.public_key))}
    verified = site.ledger.verify(site.key, pins=pins, cores=1)
    assert [verified._assurance(handle.entry) for handle in (first, second)] == ["pinned", "pinned"]
    with pytest.raises(ConflictError, match="another key"):
        site.ledger.run("run").agent("analyst").evidence("the operator cannot sign for it")
    with site.client(keys=site.folder / "elsewhere") as other, pytest.raises(ConflictError, match="another key"):
        other.run("run").agent("analyst").evidence("nor can a host with another secret")


def test_without_keys_an_agent_must_bring_its_own(site):
    with site.client(keys=None) as client:
        with pytest.raises(InputError, match="keys=FOLDER"):
            client.run("run").agent("analyst").evidence("a")
        assert client.run("run").agent("analyst", key=Ed25519Signer.generate()).evidence("a").index == 1


def test_a_commit_is_one_request(client, requests):
    agent = client.run("run").agent("analyst")
    first = agent.evidence("a", name="first")
    requests.clear()
    with client.batch():
        many = [agent.evidence(str(n)) for n in range(30)]
    agent.decide("b", evidence=[first, *many], derived_from=["first"])
    client.run("run").seal()
    assert requests == ["/v1/records"] * 3


def test_repeating_a_whole_run_from_another_process_adds_nothing(site, client):
    first = record_loan(client)
    size = site.ledger.size
    with site.client() as other:
        again = record_loan(other)
    assert site.ledger.size == size
    assert again.decision.receipt == first.decision.receipt
    assert record_loan(client).edit.id == first.edit.id
    assert site.ledger.size == size


def test_a_batch_may_go_on_from_repeats(site, client):
    client.run("run").agent("analyst").evidence("a", name="a")
    with site.client() as other, other.batch():
        agent = other.run("run").agent("analyst")
        step = agent.propose("b", derived_from=[agent.evidence("a", name="a")])
    assert site.audit().get(step).linked("derived_from")[0].name == "a"


def test_refusals_are_those_of_an_embedded_ledger(site, client):
    run = client.run("run")
    agent = run.agent("analyst")
    agent.evidence("a", name="a")
    with site.client(site.token(agents=["analyst"])) as blind:
        for each in (client, blind):
            with pytest.raises(ConflictError, match="other data"):
                each.run("run").agent("analyst").evidence("other text", name="a")
    with pytest.raises(NotFoundError, match="unknown reference 'missing'"), run.batch():
        lost = agent.evidence("b", name="b")
        agent.propose("c", derived_from=["missing"])
    assert lost.index is None and site.ledger._engine.view().find("run", "b") is None
    site.ledger.run("run").seal()
    with pytest.raises(ConflictError, match="sealed"):
        agent.evidence("late")
    assert run.seal().id == site.ledger.get("@seal", run="run").id
    site.audit()


def test_a_seal_covers_what_other_writers_recorded_and_can_be_continued_in_its_batch(site, client):
    site.ledger.run("run").agent("local").evidence("unseen by the client")
    with client.batch():
        client.run("run").agent("analyst").evidence("a")
        seal = client.run("run").seal("done")
        client.run("next", continues="run")
    assert site.audit().get(seal).fields["records"] == 2
    seal.receipt.verify(site.key)


def test_ids_are_known_inside_a_batch(site, client):
    site.ledger.run("run").agent("local").evidence("a", name="a")
    with client.batch():
        step = client.run("run").agent("analyst").propose("b", derived_from=["a"])
        seal = client.run("run").seal()
        early = step.id, seal.id
    assert early == (site.ledger.get(step).id, site.ledger.get(seal).id)


def test_records_of_others_can_be_cited_by_name_id_and_handle(site):
    local = site.ledger.run("other").agent("local")
    cited = [local.evidence(text, name=text) for text in "abc"]
    with site.client(site.token(agents=["analyst"])) as client:
        decision = (
            client.run("run").agent("analyst").decide("d", evidence=[("other", "a"), ("other", cited[1].id), cited[2]])
        )
        assert client.get("a", run="other").body == "withheld"
    assert [each.name for each in site.audit().get(decision).linked("evidence")] == ["a", "b", "c"]


def test_a_long_batch_of_signed_imported_and_unknown_contributors_passes_the_audit(site):
    with site.client(site.token(agents=["analyst"], import_as=["user", None])) as client:
        run = client.run("run")
        with run.batch():
            asked, stray = run.agent("user").evidence("question"), run.agent(None).evidence("stray")
            agent = run.agent("analyst")
            handles = [agent.evidence("x") for _ in range(MAX_LOOKUP + 200)]
        assert [entry.id for entry in client._remote.view().run_entries("run")] == [
            h.id for h in (asked, stray, *handles)
        ]
        with pytest.raises(ForbiddenError, match="'reviewer'"):
            run.agent("reviewer").evidence("not this token's")
    verified = site.audit()
    assert [verified._assurance(each.entry) for each in (asked, stray, handles[0])] == [
        "importer",
        "importer",
        "operator",
    ]


def test_threads_of_two_clients_race_for_the_same_names(site, client):
    with site.client() as other:

        def work(number):
            agent = (client, other)[number % 2].run("run").agent("analyst")
            if number == 0:
                with pytest.raises(NotFoundError):
                    agent.propose("fails alone", derived_from=["missing"])
            ids = [agent.evidence(f"shared {n}", name=f"shared-{n}").id for n in range(5)]
            return ids, agent.evidence("own").id, other.checkpoint

        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(work, range(8)))
    assert len({tuple(ids) for ids, _, _ in results}) == 1
    assert len(list(site.audit().records(kind="evidence"))) == 5 + 8


def test_tasks_share_requests(site, requests):
    token = site.token(**EVERYTHING)

    async def main():
        async with AsyncClient.connect(site.url, token=token, key=site.key, keys=site.folder / "keys") as client:
            run = client.run("run", subjects=["someone"])
            await run.agent("analyst").evidence("first")
            handles = await asyncio.gather(*(run.agent("analyst").evidence(str(n)) for n in range(50)))
            async with run.batch():
                decision = await run.agent("reviewer").decide("d", evidence=handles)
            await run.seal()
            return await client.prove(decision)

    verify_proof(bytes(asyncio.run(main())), key=site.key)
    assert requests.count("/v1/records") < 40


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_its_own_connection(site, client):
    agent = client.run("run").agent("analyst")
    agent.evidence("before")
    if (child := os.fork()) == 0:
        try:
            os._exit(int(None in [agent.evidence("child").index for _ in range(10)]))
        finally:
            os._exit(1)
    for _ in range(10):
        agent.evidence("parent")
    assert os.waitpid(child, 0)[1] == 0
    assert len(list(site.audit().records(kind="evidence"))) == 21


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(InputError, match="closed"):
        client.run("run").agent("analyst").evidence("a")


@pytest.mark.parametrize(
    ("url", "token", "message"),
    [
        ("http://ledger.invalid", "token", "unencrypted"),
        ("ledger.invalid:8471", "token", "must have the form"),
        ("https://ledger.invalid:port", "token", "must have the form"),
        ("https://ledger.invalid", "", "LEDGER_TOKEN"),
        ("https://ledger.invalid", "a\r\nb", "LEDGER_TOKEN"),
    ],
)
def test_bad_settings_are_refused_before_any_connection(ledger, monkeypatch, url, token, message):
    monkeypatch.delenv("LEDGER_TOKEN", raising=False)
    monkeypatch.setattr(Transport, "_connection", lambda _: pytest.fail("it tried to connect"))
    with pytest.raises(InputError, match=message):
        Client(url, token=token, key=ledger.verifier_key)


def test_the_client_follows_changes_of_the_logs_key_and_its_agents(site, client):
    run, new = client.run("run"), Ed25519Signer.generate()
    first = run.agent("analyst").evidence("a")
    site.ledger.rotate_key()
    client.rotate_agent_key("analyst", new)
    second = run.agent("analyst", key=new).evidence("b")
    assert client.verifier_key == site.ledger.verifier_key != site.key
    with pytest.raises(ConflictError, match="another key"):
        run.agent("analyst").evidence("under the old key")
    verified = site.ledger.verify(site.key, pins={"analyst": client.agent_key("analyst")}, cores=1)
    assert [verified._assurance(each.entry) for each in (first, second)] == ["pinned", "pinned"]
    client.close()
    site.client().close()  # with the first key, and the kept checkpoint of the second


def test_https_needs_a_certificate_that_the_client_trusts(ledger, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, pem = datetime.now(UTC), tmp_path / "tls.pem"
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    pem.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    with serving(ledger, tmp_path, (str(pem), None), listening={"wait_seconds": 1}) as site:
        with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2])), timeout=20) as silent:
            assert silent.recv(1) == b""  # the handshake is timed too
        with pytest.raises(StorageError, match="certificate"):
            site.client()
        with site.client(tls=ssl.create_default_context(cadata=certificate.decode())) as client:
            assert client.run("run").agent("analyst").evidence("a").index == 1


def test_runs_are_found_through_all_pages(site, client, monkeypatch):
    monkeypatch.setattr("ledger.client.calls.MAX_RUNS_LISTED", 2)
    for number in range(7):
        site.ledger.run(f"r{number}").agent("a").evidence("x", metadata={"odd": number % 2, "big": number > 1})
    site.ledger.seal("r5")
    soon = datetime.now(UTC) + timedelta(hours=1)
    for criteria, numbers in [
        ({}, "0123456"),
        ({"where": {"odd": 1, "big": True}, "newest_first": True}, "53"),
        ({"sealed": False, "start": 3, "before": soon}, "346"),
        ({"after": soon}, ""),
    ]:
        assert [each.run for each in client.find_runs(**criteria)] == [f"r{number}" for number in numbers]
    site.ledger.erase(run="r0", reason="Asked for")
    assert [each.code.value for each in client.find_runs(grep="x").warnings] == ["unread_texts"]
    with pytest.raises(InputError, match="'='"):
        client.find_runs(where={"a=b": 1})
