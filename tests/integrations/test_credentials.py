import json
import random
from base64 import b64encode, urlsafe_b64encode

import pytest
from langchain_core.prompts import ChatPromptTemplate

from ledger import SwarmTracer
from ledger.importers import import_file, import_otlp
from ledger.integrations.functions import Scope, evidence
from ledger.integrations.langchain import LedgerCallbackHandler
from ledger.mapping.credentials import mask_keys
from ledger.mapping.redact import Cleaner
from tests.integrations.helpers import everything, model, shown

HUSH = "hush7" * 20
KEY = "sk-proj-" + HUSH
PEM = "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"
SHAPES = [  # what stays, the secret, and what follows it
    *(
        (prefix, HUSH, "")
        for prefix in ("sk-", "xai-", "pplx-", "glpat-", "gsk_", "hf_", "ghp_", "github_pat_", "npm_")
    ),
    ("sk_live_", HUSH[:24], ""),
    ("sk-", f"ant-api03-a_b-{HUSH}", ""),
    ("xoxb-", f"1234-5678-{HUSH[:24]}", ""),
    ("pypi-", f"AgE{HUSH}", ""),
    ("lsv2_", f"pt_{'0a' * 16}_{'0a' * 5}", ""),
    ("AIza", HUSH[:35], ""),
    ("Authorization: Bearer ", HUSH[:30], "."),
    ("Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.", HUSH[:43], ""),
    ("AWS_SECRET_ACCESS_KEY=", f"{HUSH[:20]}/{HUSH[:19]}", ""),
    ("postgres://ann:", "hush", "@db.example.com/loans"),
    ("postgres://ann:", "pa#ss12", "@db"),
    ("https://ann:", "p@ss1234", "@db/?to=bob@example.com"),
    ("authorization: bearer ", "3f2b8c1e-9a4d-4e6f-b1c2-7d8e9f0a1b2c", ""),
    ("sk-", "lf-3f2b8c1e-9a4d-4e6f-b1c2-7d8e9f0a1b2c", ""),
    ("?key%3Dghp_", HUSH, ""),
    ("OPENAI_KEY_sk-", f"proj-{HUSH}", ""),
    (PEM.split("{}")[0], f"{HUSH[:64]}\n{HUSH[:60]}+/ab\nhush==", PEM.split("{}")[1]),
    (PEM.split("{}")[0], f"{HUSH[:64]}\n{HUSH[:64]}", "\nand the rest was cut"),
]


@pytest.mark.parametrize(("kept", "secret", "after"), SHAPES)
@pytest.mark.parametrize("before", ["", "Use\n", "密钥", "key='"])
def test_a_key_is_masked_in_any_text_and_nothing_else_is(before, kept, secret, after):
    text, masked = (f"{before}{kept}{each}{after} now" for each in (secret, "[credential]"))
    assert Cleaner()([text, {"a": text}, {text: 1}]) == [masked, {"a": masked}, {masked: 1}]
    assert json.loads(mask_keys(json.dumps(text, ensure_ascii=False))) == masked
    assert mask_keys(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com/sk-hynix-reports-a-record-profit-in-the-third-quarter-of-2024",
        f"task-{HUSH} and risk_live_{HUSH}",
        "hf_hub_download_with_a_very_long_name_indeed(sk-..., ghp_xxx)",
        "postgres://user:password@localhost, redis://:${PASSWORD}@cache, http://example.com:8080/@ann",
        "Bearer bonds-and-other-negotiable-instruments",
        "https://wiki.example.com/sk-admin-dashboard-user-guide-for-new-employees.html",
        "branch sk-proj-Migrate-Billing-API-v2-to-k8s-in-2030, glpat-rotation-guide-for-admins",
        "Bearer ISIN-XS1234567890-EUR-2030. See the bearer docs/auth/v2/tokens/overview.html",
        "http://example.com:8080#ann@example.com",
        PEM.format("..."),
        "4f3c2a1b" * 8,
    ],
)
def test_what_only_resembles_a_key_is_kept(text):
    assert mask_keys(text) == text


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
def test_encoded_data_is_kept(encode):
    text = encode(random.Random(1).randbytes(3_000_000)).decode()
    assert mask_keys(text) == text


def test_a_random_key_is_not_taken_for_a_slug():
    chance = random.Random(1)
    for prefix, size in [("sk-proj-", 36), ("glpat-", 15)] * 2_000:
        assert mask_keys(prefix + urlsafe_b64encode(chance.randbytes(size)).decode()).endswith("-[credential]")


def test_a_prompt_with_a_key_keeps_its_speaker_and_is_stored_once(ledger):
    chain = ChatPromptTemplate([("user", "{question}")]) | model(f"{KEY} has expired.", "It still has.")
    with LedgerCallbackHandler(ledger, "r") as handler:
        for _ in range(2):
            chain.invoke({"question": f"Why does {KEY} fail?"}, {"callbacks": [handler]})
    first, second = ledger.records(kind="decision")
    assert (first.content, shown(first)) == ("sk-[credential] has expired.", ["Why does sk-[credential] fail?"])
    assert [each.agent for each in first.linked("evidence")] == ["user"]
    assert [each.id for each in second.linked("evidence")] == [first.linked("evidence")[0].id]
    assert "hush" not in everything(ledger)


def test_a_swarms_error_is_stored_without_its_credentials(ledger):
    @SwarmTracer(ledger, "r").wrap_executor
    def execute(agent, trigger):
        raise OSError(f"GET /v1?key=hush failed with ghp_{HUSH}")

    with pytest.raises(OSError):
        execute("a", None)
    assert "OSError: GET /v1?key=[credential] failed with ghp_[credential]" in everything(ledger)


def test_a_function_that_is_wrapped_by_a_call_keeps_its_options(ledger):
    with Scope(ledger.run("r").agent("a")):
        evidence(lambda name: name, source="echo", redact=lambda text: text.replace("hush", "x"))("hush")
    assert "'echo'" in everything(ledger) and "hush" not in everything(ledger)


@pytest.mark.parametrize("parent", ["", "cc" * 8], ids=["mapped", "waiting"])
def test_a_trace_with_a_key_adds_nothing_when_it_comes_again(ledger, tmp_path, parent):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([{"role": "user", "content": f"Why does\n{KEY} fail?"}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": "It has expired."}]),
    }
    span = {"traceId": "aa" * 16, "spanId": "bb" * 8, "parentSpanId": parent, "name": "chat", "endTimeUnixNano": 2000}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    request = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    (path := tmp_path / "trace.json").write_text(json.dumps(request))
    import_otlp(ledger, request)
    assert "sk-[credential] fail?" in everything(ledger)
    import_file(ledger, path)
    assert import_file(ledger, path).records == 0
    assert "hush" not in everything(ledger)
