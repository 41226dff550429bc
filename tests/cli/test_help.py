import re
from pathlib import Path

import pytest

REFERENCE = Path(__file__).parents[2] / "docs/commands.md"


def sections(text, title, command):
    parts = re.split(title, text, flags=re.MULTILINE)
    found = {
        name: set(re.findall(command, body, re.MULTILINE)) for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }
    return {name: commands for name, commands in found.items() if commands}


@pytest.mark.parametrize("columns", ["50", "80"])
def test_the_help_has_the_sections_of_the_reference_and_cuts_nothing_off(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    shown = cli("--help").out.partition("Options:")[2]
    documented = sections(REFERENCE.read_text(), r"^## (.*)$", r"^\| \[?`([a-z]+) ")
    assert sections(shown, r"^(\w.*):$", r"^  ([a-z]+) ") == documented
    assert "..." not in shown
