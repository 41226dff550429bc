"""The tool itself: it must find each check, and change nothing but the one that is off."""

import ast
import builtins

import pytest

from tests.mutation import scope, switches
from tests.mutation.sites import Switcher
from tests.support import ROOT

SOURCE = """
def check_even(number):
    if number % 2:
        raise ValueError

def admit(number):
    if not 0 <= number < 10 or number == 4:
        raise ValueError
    check_even(number)
"""
NUMBERS = [-2, 2, 3, 4, 10]
ADMITTED_WITHOUT = {
    "m check_even: raise ValueError": [2, 3],
    "m admit: raise ValueError": [-2, 2, 4, 10],
    "m admit: test not 0 <= number < 10": [-2, 2, 10],
    "m admit: test 0 <= number": [-2, 2],
    "m admit: test number < 10": [2, 10],
    "m admit: test number == 4": [2, 4],
    "m admit: call check_even(number)": [2, 3],
}


@pytest.fixture
def admits(monkeypatch):
    switcher, module = Switcher("m", set()), {"_switches": switches}
    exec(compile(ast.fix_missing_locations(switcher.visit(ast.parse(SOURCE))), "m", "exec"), module)
    assert {check.name for check in switcher.checks} == ADMITTED_WITHOUT.keys()

    def admits(number, off=None):
        monkeypatch.setattr(builtins, "_off", off, raising=False)
        switches.reached.clear()
        try:
            module["admit"](number)
        except ValueError:
            return False
        return True

    return admits


def test_with_all_checks_on_nothing_changes(admits):
    assert list(filter(admits, NUMBERS)) == [2]


@pytest.mark.parametrize("check", ADMITTED_WITHOUT)
def test_an_input_reaches_a_check_if_the_check_decides_on_it(admits, check):
    admitted = [number for number in NUMBERS if admits(number, check)]
    reaching = [number for number in NUMBERS if admits(number) or check in switches.reached]
    assert admitted == reaching == ADMITTED_WITHOUT[check]


def test_no_function_has_left_the_scope_unnoticed():
    source = "".join(path.read_text() for pattern in scope.MODULES for path in (ROOT / "ledger").glob(pattern))
    assert [name for name in scope.JUDGES if f"def {name.rpartition('.')[2]}(" not in source] == []


def test_no_module_or_test_has_left_the_scope_unnoticed():
    assert [pattern for pattern in scope.MODULES if not any((ROOT / "ledger").glob(pattern))] == []
    assert [path for path in scope.TESTS if not (ROOT / path).exists()] == []
