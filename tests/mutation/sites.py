"""Finds the checks in a module's syntax tree, and puts a switch on each. `switches` is what they call."""

import ast
import re
from collections import Counter
from typing import NamedTuple

from tests.mutation.scope import JUDGES, NEVER_RAISE, NOTES, WRITERS

_CHECKING = re.compile(r"_?(check|require|verify|open)_\w+|check|checked_body|decode_canonical")
# Such an `or` gives a value, and tests nothing.
_DEFAULT = re.compile(r".+ or ('.*'|None|[A-Z]\w+\(\))|[\w.]+\.(get|pop)\(.+\) or .+")


class Check(NamedTuple):
    name: str  # it has no line number, so it outlasts changes elsewhere in the file
    line: int


def _fill(template, **parts):
    class Filler(ast.NodeTransformer):
        def visit_Name(self, node):
            return parts.get(node.id, node)

    return Filler().visit(ast.parse(template).body[0])


def _called(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _holds(node, kinds):
    return any(isinstance(each, kinds) for each in ast.walk(node))


def refusing_functions(trees):
    """Return the names of the functions that raise, or that call a checking function."""
    return {
        function.name
        for tree in trees
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        and function.name != "__init__"
        and any(
            isinstance(node, ast.Raise) or (isinstance(node, ast.Call) and _CHECKING.fullmatch(_called(node)))
            for node in ast.walk(function)
        )
    }


class Switcher(ast.NodeTransformer):
    """Rewrites one module, and lists its `checks`."""

    def __init__(self, module, refusing):
        self.checks = []
        self._module = module
        self._refusing = refusing
        self._scopes = []
        self._seen = Counter()

    @property
    def _place(self):
        return ".".join(scope.name for scope in self._scopes)

    def _add(self, node, text):
        name = f"{self._module} {self._place}: {text[:100]}"
        self._seen[name] += 1
        name += f" #{self._seen[name]}" if self._seen[name] > 1 else ""
        self.checks.append(Check(name, node.lineno))
        return name

    def visit_FunctionDef(self, node):
        if node.name in WRITERS:
            return node
        self._scopes.append(node)
        self.generic_visit(node)
        self._scopes.pop()
        return node

    visit_ClassDef = visit_FunctionDef

    def visit_Raise(self, node):
        if ast.unparse(node) == "raise NotImplementedError":
            return node
        switch = _fill(f"if _switches.refuses({self._add(node, ast.unparse(node))!r}): pass")
        switch.body = [node]
        return ast.copy_location(switch, node)

    def visit_Return(self, node):
        is_early = self._place in JUDGES and node is not self._scopes[-1].body[-1]
        return self.visit_Raise(node) if is_early else self.generic_visit(node)

    def visit_Expr(self, node):
        if re.match(NOTES, ast.unparse(node)):
            return self.visit_Raise(node)
        if isinstance(node.value, ast.Call) and _called(node.value) in self._refusing:
            node.value = self._muffled(node.value)
            return node
        return self.generic_visit(node)

    def visit_Call(self, node):
        return self._muffled(node) if _CHECKING.fullmatch(_called(node)) else self.generic_visit(node)

    def _muffled(self, call):
        if not self._scopes or _called(call) in NEVER_RAISE:
            return self.generic_visit(call)
        name = self._add(call, f"call {ast.unparse(call)}")
        self.generic_visit(call)
        call.func = _fill(f"_switches.call({name!r}, FUNCTION)", FUNCTION=call.func).value
        return call

    def visit_If(self, node):
        """A condition decides on a refusal if there is one under it, or if it returns ahead of a last `raise`."""
        test, node.test, before = node.test, ast.Constant(None), len(self.checks)
        escapes = self._scopes and isinstance(self._scopes[-1].body[-1], ast.Raise) and _holds(node, ast.Return)
        self.generic_visit(node)
        node.test = self._split(test) if escapes or len(self.checks) > before else self.visit(test)
        return node

    def visit_BoolOp(self, node):
        is_default = _DEFAULT.fullmatch(ast.unparse(node))
        return self._split(node) if self._place in JUDGES and not is_default else self.generic_visit(node)

    def _split(self, condition):
        names = []
        switched = self._switch_tests(condition, None, names)
        if not names:
            return switched
        return _fill(f"_switches.compare({names!r}, lambda _off: TEST) or TEST", TEST=switched).value

    def _switch_tests(self, node, neutral, names):
        """A test is off when it has the `neutral` value, with which the others that it is joined to decide alone."""
        name = None if neutral is None else self._add(node, f"test {ast.unparse(node)}")
        if isinstance(node, ast.Compare) and len(node.ops) > 1 and not _holds(node, ast.NamedExpr):
            sides = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            tests = [ast.copy_location(ast.Compare(left, [op], [right]), node) for left, op, right in sides]
            node = ast.BoolOp(ast.And(), tests)
        if isinstance(node, ast.BoolOp):
            node.values = [self._switch_tests(each, isinstance(node.op, ast.And), names) for each in node.values]
        elif isinstance(node, ast.UnaryOp):
            node.operand = self._switch_tests(node.operand, None, names)
        elif name is None:
            return self.visit(node)
        if name is None:
            return node
        names.append(name)
        off = f"(TEST, {neutral})[1]" if _holds(node, ast.NamedExpr) else neutral  # later lines need its name
        return _fill(f"{off} if _off == {name!r} else TEST", TEST=node).value
