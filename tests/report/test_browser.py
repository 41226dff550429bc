"""The report, opened as a file, and the viewer, as a reader meets them in headless Chromium."""

import json
import re

import pytest

from ledger import Ledger, make_report, verify_path
from ledger.cli import run as run_command
from ledger.importers import import_file
from tests.report.stories import MARKUP, audited, record_debate, record_hostile, record_long
from tests.support import record_loan

LIT = """() => Object.fromEntries([...document.querySelectorAll('.shown .row')].filter(row => row.dataset.lit).map(
    (row) => [document.getElementById(row.hash.slice(1)).querySelector('.own-name').textContent, row.dataset.lit]))"""
IS_SEEN = """(each) => { const box = each.getClientRects()[0];
    return each.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) }"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run_command(["demo", str(folder)]) == 0
    with Ledger.open(folder / "ledger", readonly=True) as ledger:
        return folder, ledger.verifier_key


@pytest.fixture
def report(demo):
    return (demo[0] / "report.html").as_uri()


def row(page, text):
    return page.locator(".shown .row", has_text=text)


def is_seen(locator):
    """It is in the window, and nothing covers or clips it."""
    return locator.evaluate(IS_SEEN)


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


def listed_runs(page):
    return page.locator("#outcomes tbody th:visible").all_inner_texts()


def test_the_first_screen_names_the_runs_to_look_at_and_the_table_sorts_and_filters(demo, report, browse):
    page, verified = browse(report), verify_path(demo[0] / "export", demo[1])
    assert page.locator(".claims .good li > bdi").all_inner_texts() == verified.shown
    assert page.locator(".claims .warn li > bdi").all_inner_texts() == verified.not_shown
    named = page.locator(".attention a")
    flagged = named.all_inner_texts()
    assert {"appeal-5120", "claim-93", "loan-4712"} <= set(flagged) and all(map(is_seen, named.all()))
    page.check("#flagged")
    assert sorted(listed_runs(page)) == sorted(flagged)
    page.fill("#filter", "CLAIM")
    for _ in range(2):
        page.click("th button:text('Records')")
    assert listed_runs(page) == ["claim-93", "claim-17"]
    page.click("#outcomes a:has-text('claim-93')")
    page.go_back()
    page.reload()
    assert listed_runs(page) == ["claim-93", "claim-17"]


def test_an_outcome_lights_up_its_evidence_and_back_and_reload_keep_the_view(report, browse):
    page = browse(report)
    page.click("#outcomes a:has-text('Decline')")
    row(page, "Decline").click()
    lit = page.evaluate(LIT)
    assert (lit["verdict"], lit["score"], lit["income"]) == ("chosen", "direct", "indirect") and "address" not in lit
    assert page.inner_text(".shown .lit") == "The chosen decision bound 1 record as evidence, and rests on 3 others."
    row(page, "Risk is high").click()
    before = page.evaluate(LIT), round(page.evaluate("scrollY"))
    page.dispatch_event("nav >> text=Checks", "click")  # a driver may scroll before a real click
    page.reload()
    assert page.inner_text("#place") == "loan-4711"
    page.go_back()
    page.wait_for_function("(top) => Math.round(scrollY) === top", arg=before[1])
    assert page.evaluate(LIT) == before[0]
    page.reload()
    assert (page.evaluate(LIT), round(page.evaluate("scrollY"))) == before and page.inner_text("#place") == "loan-4711"


def test_what_lights_up_is_what_a_dispute_finds(ledger, visit):
    loan = record_loan(ledger, seal=False)
    auditor = loan.run.agent("auditor")
    letters = [auditor.evidence(f"Letter number {number}") for number in range(30)]
    context = auditor.group([auditor.group([loan.unused], name="inner"), loan.income], name="outer")
    auditor.decide("Look again", name="second", evidence=[context, *letters], derived_from=[loan.step])
    page = visit(audited(ledger))
    for decision, text in (("second", "Look again"), ("verdict", "Decline")):
        row(page, text).click()
        lit = page.evaluate(LIT)
        assert lit[decision] == "chosen" and text in page.inner_text(".card:visible")
        for name in ("score", "income", "unused", "risk", "risk-2"):
            assert lit.get(name, "none") == ledger.dispute(decision, name, run="loan").relation
    texts = ("Credit score", "Risk is high", "binary data")
    assert len({row(page, text).evaluate("row => getComputedStyle(row).backgroundColor") for text in texts}) == 3
    row(page, "Look again").click()
    assert page.locator(".conversation .quote").all_inner_texts()[2:] == [f"Letter number {each}" for each in range(30)]


def test_a_value_leads_to_its_origin_and_a_rewrite_is_a_diff(report, browse):
    page = browse(report)
    page.click(".attention >> text=claim-17")
    assert page.locator(".shown .result .text .model").all_inner_texts() == ["18,300"]
    assert (page.inner_text(".shown .diff del"), page.inner_text(".shown .diff ins")) == ("1,830", "18,300")
    for value, origin in (("18,300", "Model call by reviewer"), ("POL-W7", "Document from")):
        page.click(f".shown .result .text a:text('{value}')")
        assert page.inner_text(".card:visible h4").startswith(origin)
        assert page.inner_text("main mark") == value and is_seen(page.locator("main mark").first)


def test_agents_have_lanes_and_a_message_zooms(ledger, visit):
    record_debate(ledger)
    page = visit(ledger)
    nodes = page.locator(".graph .node").evaluate_all(
        "nodes => nodes.map(n => [Math.round(n.getBBox().x + n.getBBox().width / 2), getComputedStyle(n).fill])"
    )
    drawn = {(who, *node) for who, node in zip(page.locator(".row .who").all_inner_texts(), nodes, strict=True)}
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [4, 4, 4] and len(drawn) == 4
    page.locator(".graph .node").first.click()
    assert "October pay" in page.inner_text(".card:visible")
    chain = ledger.argument("appeal").get_argument_chain()
    assert page.locator(".move .role").all_inner_texts() == [move.toulmin_role for move in chain]
    labels = ["unresolved objection" if move.name == "trend" else move.label for move in chain]
    assert page.locator(".move summary .flag").all_inner_texts() == labels
    terms = page.locator(".move").last
    terms.locator("summary").click()
    assert re.search(r"Rebuttal\s+skeptic: Still on probation.*Evidence\s+advocate", terms.inner_text(), re.DOTALL)


def test_search_and_the_keyboard(ledger, visit):
    record_loan(ledger)
    run = ledger.run("trips")
    with run.batch():
        for number in range(130):
            run.agent("guide").evidence(f"Day {number}\n" + "A walk.\n" * 200 * (number == 129) + "The city\nMuseum")
    page = visit(ledger)
    page.focus(".attention a")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('.run').dataset.name") == "trips"
    row(page, "Day 0").click()
    page.keyboard.press("ArrowDown")
    assert "Day 1\n" in page.inner_text(".card:visible")

    page.evaluate("document.getElementById('search').focus({preventScroll: true})")
    top = page.evaluate("scrollY")
    page.keyboard.type("city muse")
    assert page.evaluate("scrollY") == top > 0 and page.inner_text("#results").startswith("130 results")
    page.keyboard.press("ArrowDown")
    assert "Day 0" in page.inner_text(":focus")
    page.keyboard.press("Escape")
    assert not page.is_visible("#results") and page.evaluate("document.activeElement.id") == "search"
    page.keyboard.press("ArrowDown")
    page.click("#results button")
    page.locator("#results a").nth(129).click()
    assert page.inner_text("main mark") == "city\nMuse" and is_seen(page.locator("main mark"))
    assert page.inner_text("#place") == "trips" and is_seen(page.locator("#place"))


def test_a_narrow_screen_has_flags_navigation_and_texts(report, browse):
    page = browse(report, width=390)
    edges = page.locator("#outcomes .flag, nav a, #search").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().right)"
    )
    assert 0 < min(edges) <= max(edges) <= 390 and fits_the_window(page)
    page.click("#outcomes a:has-text('Decline')")
    row(page, "Credit score").click()
    assert is_seen(page.locator(".card:visible .text")) and fits_the_window(page)


def test_all_runs_or_one_are_saved_as_csv(ledger, visit):
    record_loan(ledger, "é-1")
    record_debate(ledger)
    page = visit(ledger, accept_downloads=True)
    for run in (None, "appeal"):
        if run:
            page.click(".attention a")
        with page.expect_download() as download:
            page.click(".shown [data-csv]")
        assert download.value.path().read_bytes() == make_report(ledger, run).csv


def test_one_run_is_printed_alone(ledger, visit):
    record_loan(ledger, "é-1")
    record_debate(ledger)
    page = visit(ledger, color_scheme="dark")
    page.click(".attention a")
    page.evaluate("() => { window.print = () => window.dispatchEvent(new Event('beforeprint')) }")
    page.click("text=Print this run >> visible=true")
    page.emulate_media(media="print")
    assert page.locator(".card:visible").count() == 8 and page.locator(".move .facts:visible").count() == 5
    assert "é-1" not in page.inner_text("body") and page.is_visible(".verdict") and not page.is_visible(".bar")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_without_scripts_everything_is_shown(report, browse):
    page = browse(report, java_script_enabled=False)
    assert page.locator(".run:visible").count() > 1 and not page.is_visible("#search")
    assert page.locator(".card:visible").count() == page.locator(".row").count()


def test_recorded_text_stays_text(ledger, address, visit, browse, serve):
    name = record_hostile(ledger)
    report, viewer = visit(audited(ledger)), browse(serve(address))
    report.fill("#search", "<img")
    assert report.locator("#results a").count() > 6
    viewer.click("#outcomes th a")
    for page in (report, viewer):
        page.wait_for_selector(".conversation")
        assert page.get_attribute(".run", "data-name") == name.replace("\u202e", r"\u202e")
        assert page.locator("img, #injected").count() == 0 and page.locator("script").count() == 1
        assert page.inner_text(".card:visible .quote") == MARKUP + r"\u001b[2J\u0000\u202egnp.exe\U000e0041"
        assert not re.search("[\x00\x1b\u202e\U000e0041]", page.content() + page.title())
        assert fits_the_window(page)


def test_the_viewer_shows_new_runs_searches_and_hands_out_a_proof(ledger, address, browse, serve):
    record_loan(ledger)
    page = browse(serve(address))
    record_debate(ledger)
    page.click("#outcomes th a:has-text('appeal')")
    with page.expect_download() as download:
        page.click("text=Download its proof")
    assert download.value.suggested_filename == "appeal.proof"
    page.fill("#search", "score 612")
    page.press("#search", "Enter")
    page.click(".hits a")
    page.wait_for_selector(".card mark")
    assert page.evaluate(LIT) == {"score": "chosen"} and is_seen(page.locator(".card mark"))


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_accessibility(demo, report, browse, serve, scheme, width):
    from axe_playwright_python.sync_playwright import Axe

    def violations():
        found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
        return [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in found]

    page = browse(serve(demo[0] / "export", demo[1]) if scheme == "dark" else report, width, color_scheme=scheme)
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
    assert is_dark == (scheme == "dark") and violations() == []
    page.click(".attention >> text=claim-17")
    page.wait_for_selector(".conversation")
    assert violations() == []


def test_a_model_call_of_a_trace_is_a_conversation(ledger, visit, data):
    import_file(ledger, data / "traces/python-sdk-langgraph.json")
    page = visit(ledger)
    row(page, "Calls transfer_to_flight_assistant").first.click()
    turns = [" ".join(each.split()) for each in page.locator(".conversation > ol > li").all_inner_texts()]
    assert turns[-2].startswith("Model call by supervisor Calls get_weather city LAX")
    assert turns[-1] == "Tool result from get_weather temperature 53"
    assert not [each for each in page.locator(".strip .gist").all_inner_texts() if re.search(r'\\[n"]|^\{', each)]


def test_the_largest_transcript(ledger, visit, data):
    path = max((data / "transcripts").glob("*/*.json"), key=lambda path: path.stat().st_size)
    (run,) = import_file(ledger, path).runs
    page = visit(audited(ledger))
    assert page.locator(".row").count() == len(list(ledger._engine.view().run_entries(run)))
    lit = page.evaluate(LIT)
    assert {each.name for each in ledger.outcome(run).linked("evidence")} <= {
        each for each in lit if lit[each] == "direct"
    }
    assert "The program that recorded it inferred these links" in page.inner_text(".card:visible") and fits_the_window(
        page
    )
    page.set_viewport_size({"width": 390, "height": 800})
    assert fits_the_window(page)


def test_a_long_run(ledger, visit):
    record_long(ledger, 1_000)
    page = visit(ledger)
    assert page.inner_text(".lit") == "The chosen decision bound 25 records as evidence, and rests on 725 others."
    page.fill("#search", "Finding 117.")
    page.click("#results a")
    chosen = page.locator(".row[data-lit=chosen]")
    assert "Finding 117." in chosen.text_content() and is_seen(chosen)
    assert page.evaluate("document.documentElement.scrollHeight") < 8_000


def test_an_answer_in_a_transcript_has_both_sides_of_the_conversation(ledger, visit, tmp_path):
    said = ["Book a flight", "One way?", "Yes", "Which class?", "Economy", "Booked"]
    messages = [{"role": ("user", "assistant")[number % 2], "content": each} for number, each in enumerate(said)]
    (path := tmp_path / "chat.json").write_text(json.dumps(messages))
    import_file(ledger, path)
    page = visit(ledger)
    for answer in ("Booked", "Which class?"):
        row(page, answer).click()
        assert page.locator(".conversation .quote").all_inner_texts() == said[: said.index(answer)]
