"""The recipes whose packages are light enough for every run of the tests."""

from tests.frameworks.recipes import check_loan, check_the_score_halts, recipe, run

BUREAU = """
# ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content
from anthropic import Anthropic
from mcp.server import MCPServer

bureau = MCPServer("bureau")
bureau.tool()(credit_score)


def assess(prompt):
    Anthropic().messages.create(model="scripted", max_tokens=9, messages=[{"role": "user", "content": prompt}])

"""


def test_openais_client(tmp_path):
    with run(tmp_path, recipe("OpenAI's client"), ["Decline"]) as ledger:
        check_loan(ledger, "analyst", calls=1)


def test_anthropics_client(tmp_path):
    with run(tmp_path, recipe("Anthropic's client"), ["Decline"]) as ledger:
        check_loan(ledger, "analyst", calls=1)


def test_an_mcp_tools_result_in_a_prompt(tmp_path):
    with run(tmp_path, BUREAU + recipe("An MCP tool"), ["Decline"]) as ledger:
        check_loan(ledger, "analyst", calls=1)
        check_the_score_halts(ledger)
