"""Finds the places in a function at which a mistake of our kind can be made. It goes by names."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.loading import new_syntax
from ...core.mutants import Edit, Mutant
from . import neutral

_MASK = re.compile(r"(^|_)masks?(_|\d|$)|^(is_)?(valid|keep|active)$|^is_pad(ding|ded)?$")
_ABOUT_A_MASK = re.compile(
    r"(^|_)(has|use|return|validate)_|_(key|name|id|len|length|shape|value|sum|count|threshold|fn|functions?)$"
)
_MARKS_PADDING = re.compile(r"(^|_)(pad|padding|ignore)_masks?$|^is_pad")
_SPECIAL_LABEL = re.compile(r"ignore|pad(ding)?(_token)?_(id|idx|index)$|^-100$", re.IGNORECASE)
_LENGTHS = re.compile(r"(^|_)(seq)?(lens|lengths)(_|$)")
_BOUNDARIES = {
    re.compile(r"^cu_|boundaries$"): "one_row",
    re.compile(r"^(seq_idx|segment_ids|doc_ids)$"): "zeros_like",
    re.compile(r"^position_ids$"): "counting_on",
}
_STATE = re.compile(
    r"^(?!use_|has_|is_|output_)"
    r"(.*((?<!hidden_)state|cache|carry|buffer|(recurrent|conv|ssm)_states)|past(_[kv].*)?)$"
)
_CHANGES_A_STATE = re.compile(
    r"^_?(clear|reset|pop|remove|discard|free|release|evict|update|reorder|crop)|^(zero|fill|copy)_(grad)?$"
)
_COLLECTIVE = re.compile(r"all_?(reduce|gather|to_all)|reduce_scatter|gather_for_metrics|^broadcast$")
_HOLDS_RANKS = re.compile(r"accelerator|dist|strategy|comm")
# These read a tensor's form, and not its values.
_FORM = re.compile(
    r"^(shape|size|dim|ndim|numel|dtype|device|stride|is_\w+|new_\w+|len|isinstance|\w+_(like|as))$"
)
_SET_UP = ("__init__", "__post_init__")


def _name(node: ast.AST) -> str:
    """`mask` for `mask`, `batch.mask` and `batch["mask"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
    return ""


def _is_a_mask(name: str) -> bool:
    return bool(_MASK.search(name)) and not _ABOUT_A_MASK.search(name)


def _base(node: ast.AST) -> ast.AST:
    """`mask` for `mask[i][:n]`."""
    return _base(node.value) if isinstance(node, ast.Subscript) and not _name(node) else node


def _is_a_collective(call: ast.Call) -> bool:
    owner = _name(call.func.value) if isinstance(call.func, ast.Attribute) else ""
    is_of_ranks = _name(call.func) in ("gather", "reduce") and _HOLDS_RANKS.search(owner)
    return bool(call.args and (is_of_ranks or _COLLECTIVE.search(_name(call.func))))


def _keeps_a_state(statement: ast.Assign | ast.AugAssign, target: ast.expr) -> bool:
    """It stores into an object, a state or a mask, or it mixes a state into another variable."""
    base = _base(target)
    if isinstance(base, ast.Attribute):
        return True
    if isinstance(target, ast.Subscript):
        return bool(_STATE.search(_name(base)) or (base is not target and _is_a_mask(_name(base))))
    read = set(map(_name, ast.walk(statement.value))) - {""}
    is_rebound = isinstance(statement, ast.AugAssign) or _name(target) in read
    return is_rebound and any(map(_STATE.search, read))


class _Change(NamedTuple):
    kind: str
    node: ast.expr | ast.stmt
    helper: str = ""
    """The function of `neutral` that the node is passed through. With none, the statement is dropped."""


class _Statement:
    """One, without the statements inside it."""

    def __init__(self, statement: ast.stmt) -> None:
        self._statement = statement
        self._parents: dict[ast.AST, ast.AST] = {}
        self.nodes: list[ast.AST] = [statement]
        for node in self.nodes:
            children = [c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.stmt | ast.JoinedStr)]
            self._parents |= dict.fromkeys(children, node)
            self.nodes += children

    def _dropped_as(self) -> str | None:
        match self._statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Call() as call, "wait"))) | ast.Expr(
                ast.Call() as call
            ) if _is_a_collective(call):
                return "collective"
            case ast.Expr(ast.Call(ast.Attribute(attr=method))) if _CHANGES_A_STATE.search(method):
                return "state"
            case ast.Delete([ast.Subscript()]):
                return "state"
            case (ast.Assign([target]) | ast.AugAssign(target)) as store if _keeps_a_state(store, target):
                return "mask" if _is_a_mask(_name(_base(target))) else "state"
        return None

    def _reads_values_of(self, node: ast.expr) -> bool:
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return False
        match self._parents[node]:
            case ast.Attribute(attr=name):
                return not _FORM.match(name) and not name.endswith("_")
            case ast.Call(function):
                return function is not node and not _FORM.match(_name(function))
            case ast.Subscript(value) as part if value is node:
                return self._reads_values_of(part)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.If() | ast.BoolOp():
                return not _name(node)
            case ast.IfExp(test):
                return test is not node
        return True

    def _hides_where_true(self, node: ast.AST) -> bool:
        """As in `x.masked_fill(mask, 0)` and `x[mask] = 0`."""
        match parent := self._parents[node]:
            case ast.Call(function, [first, *_]) if first is node:
                return _name(function).startswith("masked_fill")
            case ast.Subscript(ctx=ast.Store()):
                return isinstance(getattr(self._statement, "value", None), ast.Constant | ast.UnaryOp)
            case ast.Attribute(value) | ast.Subscript(value) | ast.Call(value) if value is node:
                return self._hides_where_true(parent)
        return False

    def _is_a_count(self, node: ast.AST) -> bool:
        match parent := self._parents[node]:
            case ast.Attribute(attr="sum" | "count_nonzero") | ast.Call(ast.Attribute(attr="sum")):
                return True
            case ast.Attribute(value) | ast.Subscript(value) | ast.Call(value) if value is node:
                return self._is_a_count(parent)
        return False

    def _carries_over(self, state: ast.Name) -> bool:
        """It is read as a whole, by a statement that is not dropped as well."""
        is_whole = not isinstance(self._parents[state], ast.Attribute | ast.Subscript)
        is_passed_on = isinstance(self._statement, ast.Return) and isinstance(
            self._parents[state], ast.Tuple | ast.Return
        )
        return is_whole and not is_passed_on and not self._dropped_as()

    def _use(self, node: ast.expr) -> _Change | None:
        name = _name(node)
        match node:
            case ast.Compare(ops=[ast.Eq() | ast.NotEq() as relation], comparators=[label]):
                if _SPECIAL_LABEL.search(_name(label) or ast.unparse(label)):
                    return _Change(
                        "mask", node, "zeros_like" if isinstance(relation, ast.Eq) else "ones_like"
                    )
            case ast.Call() if _is_a_collective(node) and not isinstance(self._statement, ast.Expr):
                return _Change("collective", node.func, "on_one_rank")
        for pattern, helper in _BOUNDARIES.items():
            if pattern.search(name):
                is_optional = isinstance(self._parents[node], ast.keyword)
                return _Change("boundaries", node, "nothing" if is_optional else helper)
        if isinstance(node, ast.Name) and _STATE.search(name) and self._carries_over(node):
            return _Change("state", node, "forgotten")
        if _LENGTHS.search(name):
            return _Change("lengths", node, "longest")
        if not _is_a_mask(name):
            return None
        hides = _MARKS_PADDING.search(name) or self._hides_where_true(node)
        return _Change(
            "count" if self._is_a_count(node) else "mask", node, "zeros_like" if hides else "ones_like"
        )

    def changes(self, *, sets_up: bool) -> Iterator[_Change]:
        if (kind := self._dropped_as()) and not sets_up:
            yield _Change(kind, self._statement)
        for node in self.nodes:
            if isinstance(node, ast.expr) and (change := self._use(node)) and self._reads_values_of(node):
                yield change


def _statements(node: ast.AST, function: ast.AST | None = None) -> Iterator[tuple[ast.stmt, ast.FunctionDef]]:
    """Each with the function that it is in. A check cannot be made wrong by dropping it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _statements(child, child)
        elif not isinstance(child, ast.Assert | ast.Raise):
            if isinstance(child, ast.stmt) and isinstance(function, ast.FunctionDef):
                yield child, function
            yield from _statements(child, function)


def _mutant(
    file: str, lines: list[str], change: _Change, statement: _Statement, function: ast.FunctionDef
) -> Mutant | None:
    node, helper = change.node, change.helper
    if helper:
        edit = Edit.around(node, f"__import__({neutral.__name__!r}, fromlist=['*']).{helper}(", ")")
        after = edit.text_in(Edit.around(node, f"{helper}(", ")").applied_to(lines))
    elif lines[node.lineno - 1].encode()[: node.col_offset].strip():
        return None  # It shares its line with another statement.
    else:
        # Taken out altogether, it could change which variables its function has.
        edit, after = Edit.around(node, "if False: "), "pass"
    spanned = frozenset(each.lineno for each in statement.nodes if isinstance(each, ast.expr | ast.stmt))
    body = range(function.body[0].lineno, (function.end_lineno or 0) + 1)
    return Mutant(file, change.kind, edit.text_in(lines), after, edit, spanned, body)


def mutants_of(file: str, source: str) -> list[Mutant]:
    lines, found = source.split("\n"), []
    for node, function in _statements(new_syntax.parse(source, file)[0]):
        statement = _Statement(node)
        changes = statement.changes(sets_up=function.name in _SET_UP)
        found += filter(None, (_mutant(file, lines, change, statement, function) for change in changes))
    return sorted(found, key=lambda mutant: mutant.line)
