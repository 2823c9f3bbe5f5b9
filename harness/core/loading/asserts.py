"""Compiles a gate so that each `assert` keeps the values that it compared."""

import ast
import inspect
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType, GeneratorType
from typing import Any

from ..errors import CannotRun

_VARIABLE = "_bystander_assertion"
_OPERATORS = {
    ast.Eq: "",
    ast.NotEq: "not ",
    ast.Is: "",
    ast.IsNot: "not ",
    ast.In: "in ",
    ast.NotIn: "not in ",
    ast.Lt: "below ",
    ast.LtE: "at most ",
    ast.Gt: "above ",
    ast.GtE: "at least ",
}
_NOT_NOTED = (ast.Constant, ast.Starred, ast.GeneratorExp, ast.Lambda)
_ALWAYS_TRUE = (GeneratorType, map, filter, zip)


@dataclass
class Log:
    """Of the running case."""

    held: Counter[str] = field(default_factory=Counter)
    on_value: Any = None
    """If set, it is called with the source text and the value of each operand."""


log = Log()


class Assertion:
    """One run of one `assert`. If that fails, this is the argument of its `AssertionError`."""

    def __init__(self, source: str, relation: str | None) -> None:
        self.source = source
        self.relation = relation
        """For a single comparison, the words that go before the value on its right."""
        self.operands: list[tuple[str, Any]] = []
        self.message: object = None

    def note(self, source: str, value: Any) -> Any:
        self.operands.append((source, value))
        if log.on_value:
            log.on_value(source, value)
        return value

    def tested(self, value: Any) -> Any:
        if type(value) in _ALWAYS_TRUE:
            raise CannotRun(
                f"this asserts a {type(value).__name__}, which is always true. Put all() round it"
            )
        if type(value) is list and value and all(type(item).__name__ == "bool" for item in value):
            raise CannotRun("this asserts only that there are comparisons. Put all() round them")
        if inspect.isroutine(value) and value.__name__ in ("all", "any"):
            raise CannotRun(f"this asserts the method {value.__name__}, which is always true. Call it")
        return value

    def failed(self, message: object) -> "Assertion":
        self.message = message
        return self

    def held(self) -> None:
        log.held[self.source] += 1
        self.operands.clear()  # A law may go on to check that one of them is freed.

    def __str__(self) -> str:
        return self.source if self.message is None else str(self.message)


def _method(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_VARIABLE, ast.Load()), name, ast.Load()), list(arguments), [])


def _note(node: ast.expr) -> ast.expr:
    return ast.copy_location(_method("note", ast.Constant(ast.unparse(node)), node), node)


def _note_operands(node: ast.expr) -> ast.expr:
    """Note what is compared or passed, through `and`, `or`, `not` and a method such as `(a == b).all()`."""
    match node:
        case ast.BoolOp():
            node.values = [_note_operands(value) for value in node.values]
        case ast.UnaryOp(op=ast.Not()):
            node.operand = _note_operands(node.operand)
        case ast.Compare():
            node.left, node.comparators = _note(node.left), [_note(value) for value in node.comparators]
        case ast.Call(func=ast.Attribute() as method, args=[]):
            method.value = _note_operands(method.value)
        case ast.Call(args=[_, *_]):
            node.args = [value if isinstance(value, _NOT_NOTED) else _note(value) for value in node.args]
        case _:
            return _note(node)
    return node


class _Rewriter(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        test, relation = node.test, None
        if isinstance(test, ast.Tuple) and test.elts:
            raise SyntaxError("this asserts a tuple, which is always true", ("", node.lineno, 1, ""))
        if isinstance(test, ast.ListComp | ast.SetComp) and isinstance(test.elt, ast.Compare):
            message = "this asserts only that there are comparisons. Put all() round them"
            raise SyntaxError(message, ("", node.lineno, 1, ""))
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            relation = _OPERATORS[type(test.ops[0])]
        source = f"assert {ast.unparse(test)}"
        start = ast.parse(
            f"{_VARIABLE} = __import__({__name__!r}, fromlist=['*']).Assertion({source!r}, {relation!r})"
        ).body[0]
        for part in ast.walk(start):
            ast.copy_location(part, node)
        node.test = ast.copy_location(_method("tested", _note_operands(test)), test)
        node.msg = _method("failed", node.msg or ast.Constant(None))
        return [start, node, ast.copy_location(ast.Expr(_method("held")), node)]


def compile_gate(source: bytes, path: str) -> CodeType:
    try:
        tree = _Rewriter().visit(ast.parse(source, path))
    except SyntaxError as error:
        error.filename = path
        raise
    return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True, optimize=0)
