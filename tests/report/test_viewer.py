"""The viewer over HTTP. What needs a browser is in test_browser.py."""

import html
import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

from ledger import VerificationError, verify_proof
from ledger.report import serving, viewer
from tests.report.stories import plain, record_debate
from tests.support import ROOT, record_loan


def ask(url, method="GET", headers=None, **query):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    connection.request(method, f"{parts.path}?{parts.query}&{urlencode(query)}", headers=headers or {})
    reply = connection.getresponse()
    reply.body = reply.read()
    reply.text = reply.body.decode()
    connection.close()
    return reply


def runs_on(reply):
    return re.findall(r'<th scope="row"><a [^>]*><bdi class="name">(.*?)<', reply.text)


def follow(url, reply, label):
    link = re.search(rf'href="([^"#]*)[^"]*">(<[^>]*>)*{label}', reply.text)
    return ask(f"http://{urlsplit(url).netloc}{html.unescape(link[1])}")


def test_only_its_token_its_host_and_reading_are_admitted(ledger, address, serve):
    record_loan(ledger)
    url = serve(address)
    own, size = urlsplit(url), ledger._engine.view().size
    assert own.hostname == "127.0.0.1" and urlsplit(serve(address)).query != own.query
    page = ask(url, headers={"Host": f"localhost:{own.port}"})
    assert (page.status, page.headers["Cache-Control"], page.headers["Referrer-Policy"]) == (
        200,
        "no-store",
        "no-referrer",
    )
    for query in ({}, {"run": "loan"}, {"proof": "loan"}, {"size": 1}):
        refused = [ask(each, **query) for each in (url.partition("?")[0], url[:-1], f"{url}%C3%A9")]
        refused += [ask(url, headers={"Host": host}, **query) for host in (f"example.com:{own.port}", "127.0.0.1", "")]
        assert {(each.status, "loan" in each.text) for each in refused} == {(403, False)}
    assert {ask(url, method).status for method in ("POST", "PUT", "DELETE")} == {
        405
    } and ledger._engine.view().size == size


@pytest.mark.parametrize("kind", ["ledger", "audited ledger", "export", "proof"])
def test_each_source_says_whether_it_was_verified_and_gives_a_proof(ledger, address, serve, tmp_path, kind):
    ledger.quarantine(record_loan(ledger).score, reason="Wrong customer")
    with (run := ledger.run("bulk")).batch():
        for number in range(300):  # more than a tile
            run.agent("clerk").evidence(f"Letter {number}")
    ledger.export(tmp_path / "export")
    ledger.prove(run="loan").save(tmp_path / "proof")
    url = serve(address if "ledger" in kind else tmp_path / kind, None if kind == "ledger" else ledger.verifier_key)
    for query, expected in [
        ({}, "Decline"),
        ({"run": "loan"}, "Credit score 612"),
        ({"q": "SCORE 612"}, "loan: evidence from bureau"),
        ({"history": 1}, "Wrong customer"),
        ({"run": "nope"}, "no run named 'nope'"),
    ]:
        text = plain(ask(url, **query).text)
        assert expected in text and ("✓ Verified" in text, "Not verified" in text) == (
            kind != "ledger",
            kind == "ledger",
        )
    assert ask(url, proof="loan").body == (tmp_path / "proof").read_bytes()
    assert verify_proof(tmp_path / "proof", ledger.verifier_key).run == "loan"


def test_filters_and_paging(ledger, address, serve, monkeypatch):
    monkeypatch.setattr(viewer, "PAGE_RUNS", 2)
    monkeypatch.setattr(viewer, "PAGE_HITS", 2)
    for name in "abc":
        record_loan(ledger, name, seal=name != "b")
    record_debate(ledger)
    url = serve(address)
    first = ask(url, subject="customer-88")
    ledger.run("late", subjects="customer-88").agent("clerk").evidence("Late", metadata={"case": 7})
    assert (runs_on(first), runs_on(follow(url, first, "Older runs"))) == (["c", "b"], ["a"])
    for query, runs in [
        ({"open": "on"}, ["late", "b"]),
        ({"agent": "skeptic"}, ["appeal"]),
        ({"where": "case=7"}, ["late"]),
        ({"name": "PPE", "after": "2020-01-01", "agent": ""}, ["appeal"]),
        ({"before": "2020-01-01"}, []),
    ]:
        assert runs_on(ask(url, **query)) == runs
    assert "c: evidence" in plain(follow(url, ask(url, q="credit"), "Further results").text)
    for query in ({"after": "soon"}, {"start": "-1"}, {"where": "case"}, {"run": "a", "at": "9" * 5_000}):
        assert ask(url, **query).status == 400
    assert {ask(url, **{key: name}).status for key in ("run", "proof") for name in ("\0", "é" * 9_000, b"\xff")} == {
        404
    }


def test_a_long_run_is_drawn_in_parts(ledger, address, serve, monkeypatch):
    monkeypatch.setattr(viewer, "PAGE_RECORDS", 3)
    loan, url = record_loan(ledger), serve(address)
    assert "judged when you open them" in ask(url).text
    cards = {each.index: f'class="card" id="r{each.index}"' for each in ledger.records(run="loan")}
    assert all(card in ask(url, run="loan", at=index).text for index, card in cards.items())
    last = ask(url, run="loan")
    assert cards[loan.decision.index] in last.text and cards[loan.income.index] not in last.text
    assert cards[loan.score.index] in follow(url, last, "1</a>").text


def test_only_what_was_verified_is_shown_as_verified(ledger, address, serve, tmp_path):
    record_loan(ledger)
    ledger.export(tmp_path / "export")
    live, files = serve(address, ledger.verifier_key), serve(tmp_path / "export", ledger.verifier_key)
    record_debate(ledger)
    assert runs_on(ask(live)) == ["loan"] and int(ask(live, size=1).text) == ledger._engine.view().size
    assert ask(live, verify=1).status == 303 and runs_on(ask(live)) == ["appeal", "loan"]
    (bodies,) = (
        path for path in (tmp_path / "export").rglob("*") if path.is_file() and b"score 612" in path.read_bytes()
    )
    bodies.write_bytes(bodies.read_bytes().replace(b"score 612", b"score 812"))
    for reply in (ask(files, run="loan"), ask(files, history=1)):
        assert reply.status == 409 and "Not verified" in reply.text and "score 812" not in reply.text


@pytest.mark.parametrize("has_key", [False, True])
def test_an_erased_text_leaves_the_viewer(ledger, address, serve, has_key):
    loan, url = record_loan(ledger), serve(address, ledger.verifier_key if has_key else None)
    assert "Credit score" in ask(url, run="loan").text
    ledger.erase(loan.score, reason="Request 7")
    assert "Credit score" not in ask(url, run="loan").text + ask(url, q="score").text
    assert ask(url, verify=1).status == 303 and "Request 7" in ask(url, run="loan").text


def test_the_command_needs_no_database_no_posix_and_no_extra(ledger, cli, tmp_path):
    from tests.test_portability import HIDE

    record_loan(ledger)
    ledger.export(export := tmp_path / "export")
    assert cli("view", export).code == 2 and cli("view", tmp_path / "nothing").code == 2
    program = f"{HIDE}\nsys.modules['starlette'] = sys.modules['uvicorn'] = None\nfrom ledger.cli import main\nmain()"
    command = [sys.executable, "-c", program, "view", export, "--key", str(ledger.verifier_key), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            started = json.loads(process.stdout.readline())
            assert started["verified"] and "Credit score 612" in ask(started["url"], run="loan").text
            assert verify_proof(ask(started["url"], proof="loan").body, ledger.verifier_key).run == "loan"
            taken = cli("view", export, "--key", ledger.verifier_key, "--port", urlsplit(started["url"]).port)
            assert taken.code == 3
        finally:
            process.terminate()


def test_an_erasure_after_the_check_is_not_called_damage(ledger, address, serve, monkeypatch):
    loan, url = record_loan(ledger), serve(address, ledger.verifier_key)
    ledger.erase(loan.score, reason="Request 7")
    reply = ask(url, run="loan")
    assert reply.status == 409 and "has changed since it was checked" in reply.text and "is damaged" not in reply.text

    def fail(*_):
        raise VerificationError("a text was altered")

    monkeypatch.setattr(serving, "Viewer", fail)
    assert all("is damaged" in ask(url, **query).text for query in ({"verify": 1}, {"run": "loan"}))


def test_a_search_ignores_outer_spaces_and_leads_to_an_agent(ledger, address, serve):
    record_loan(ledger)
    record_debate(ledger)
    url = serve(address)
    assert "Credit score 612" in plain(ask(url, q=" score 612 ").text)
    assert runs_on(ask(url, q=" ")) == ["appeal", "loan"]
    assert runs_on(follow(url, ask(url, q="skeptic"), "runs that have an agent")) == ["appeal"]


def test_a_search_finds_names_and_ids_also_of_records_without_text(ledger, address, serve):
    run = ledger.run("claim-7")
    agent = run.agent("clerk")
    erased = agent.evidence("Gone", name="second-Invoice")
    agent.evidence("An invoice", name="invoice")
    agent.evidence("Other", name="noinvoice")
    run.seal()
    ledger.erase(erased, reason="asked")
    url, seal = serve(address), next(ledger.records(kind="seal"))

    def found(words):
        return list(map(int, re.findall(r'#r([0-9]+)"', ask(url, q=words).text)))

    assert found("INVOICE") == [erased.index, ledger.get("invoice", run=run).index]
    assert found(erased.id) == found(erased.id[:8].upper()) == [erased.index]
    assert found(seal.id) == [seal.index] and "seal by the operator" in ask(url, q=seal.id).text
    assert "run=claim-7" in ask(url, q="aim-7").text
