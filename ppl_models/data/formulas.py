"""From a formula's text to its terms. formulae parses it, and nothing in it is ever evaluated or looked up."""

from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

import regex

from ppl_models.core.errors import DataError, preview

_USAGE = {
    "log": "log(x)",
    "C": 'C(x) or C(x, ref="level")',
    "poly": "poly(x, 2), with a degree from 1 to 10",
    "s": "s(x), s(x, y) or s(x, k=20), with a k from 4 to 200",
}
_BASIS_SIZES = {1: 10, 2: 30}  # of a smooth, by its number of columns. They count its constant and its straight part.
_KEEPS_INTERCEPT = "The intercept cannot be taken out, since effects are measured from it. Leave this part out."
_DERIVED = "Add anything else to the table as a column of its own."


class Variable(NamedTuple):
    column: str
    is_logged: bool = False

    @property
    def name(self) -> str:
        return f"log({self.column})" if self.is_logged else self.column


class Factor(NamedTuple):
    """What a term multiplies together.

    Attributes:
        kind: "plain", "category", "poly", "group", or "smooth" for what a smooth adds to its straight part.
        argument: a category's reference level, a polynomial's degree, or the size of a smooth's basis.
    """

    kind: str
    variables: tuple[Variable, ...]
    argument: Any = None

    @property
    def name(self) -> str:
        inside = ", ".join(variable.name for variable in self.variables)
        forms = {"poly": f"poly({inside}, {self.argument})", "smooth": f"s({inside})", "group": f"(1|{inside})"}
        return forms.get(self.kind, inside)


Term = tuple[Factor, ...]  # the intercept has no factors


def is_formula(columns: object) -> TypeGuard[str]:
    return isinstance(columns, str) and columns.lstrip().startswith("~")


def columns_of(formula: str) -> list[str]:
    """Those that it reads."""
    return list(dict.fromkeys(x.column for term in parse(formula) for factor in term for x in factor.variables))


def require_formula_columns(formula: str, known: Iterable[Hashable], name: str) -> None:
    known = list(known)
    for column in columns_of(formula):
        if column not in known:
            near = get_close_matches(column, [str(x) for x in known], 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            if near == [column]:
                hint = " A formula needs names that are text: call `rename(columns=str)`."
            present = preview(known, 20) or "no columns"
            raise DataError(pointing_at(formula, column, f"No column {column!r} in {name}, which has {present}.{hint}"))


def pointing_at(formula: str, place: str | int, message: str) -> str:
    """The message, and then the formula with a mark under a position or a word."""
    if isinstance(place, str):
        word = regex.search(rf"(?<![\w.]){regex.escape(place)}(?![\w.])", formula)
        place = word.start() if word else max(formula.find(place), 0)
    return f"{message}\n    {regex.sub(r'[[:space:]]', ' ', formula)}\n    {' ' * place}^"


@lru_cache(maxsize=32)
def parse(formula: str) -> tuple[Term, ...]:
    """The terms but the intercept, in the order written."""
    return tuple(term for term in _Reader(formula).terms() if term)


class _Reader:
    """Wilkinson and Rogers's algebra of terms, on formulae's syntax tree. Whatever is not listed here is refused."""

    def __init__(self, formula: str) -> None:
        from formulae import parser, scanner  # slow to import

        self.formula = formula

        class Scanner(scanner.Scanner):
            current: int

            def char(self) -> None:
                """formulae would end a string at either kind of quote, as in "Cooper's"."""
                self.current = self.code.index(self.code[self.start], self.current) + 1
                self.add_token("STRING", self.code[self.start + 1 : self.current - 1])

        scanning = Scanner(formula.replace("~", " ", 1))
        try:
            tokens = scanning.scan(add_intercept=False)
        except (scanner.ScanError, IndexError, ValueError):
            advice = "Close any quotation, and put an unusual name in backticks, as in `a b`. A square is poly(x, 2)."
            raise self.error(scanning.start, advice) from None
        self.positions = {}
        position = formula.index("~") + 1
        for token in tokens:
            self.positions[id(token)] = position = formula.index(token.lexeme, position)
            position += len(token.lexeme)
        self.parsing = parser.Parser(tokens)

    def terms(self) -> list[Term]:
        from formulae.parser import ParseError

        try:
            tree = self.parsing.parse()
        except ParseError:
            raise self.error(self.parsing.peek(), "A term or a bracket is missing here.") from None
        if not self.parsing.at_end():
            raise self.error(self.parsing.peek(), "Join terms with +, pair the brackets, and put `a b` in backticks.")
        return self.expand(tree)

    def error(self, place: Any, advice: str) -> ValueError:
        """`place` is a position, a word, or a token."""
        place = place if isinstance(place, int | str) else self.positions.get(id(place), 0)
        return ValueError(pointing_at(self.formula, place, f"This formula cannot be read. {advice}"))

    def expand(self, node: Any) -> list[Term]:
        match type(node).__name__:
            case "Grouping":
                return self.expand(node.expression)
            case "Binary" if node.operator.lexeme == "|":
                return self.group(node)
            case "Binary":
                return self.combine(self.expand(node.left), node.operator, node.right)
            case "Unary":
                return self.combine([], node.operator, node.right)
            case "Literal" if node.value == 1:
                return [()]
            case "Literal" if node.value == 0:
                raise self.error("0", _KEEPS_INTERCEPT)
            case "Call" if self.function(node) != "log":
                return self.call(node)
        return [(Factor("plain", (self.variable(node),)),)]

    def combine(self, left: list[Term], operator: Any, right_node: Any) -> list[Term]:
        if operator.lexeme not in ("+", "-", ":", "*"):
            raise self.error(operator, f"Its operators are + - : and *. For a square, write poly(x, 2). {_DERIVED}")
        right = self.expand(right_node)
        if operator.lexeme == "-":
            if () in right:
                raise self.error(operator, _KEEPS_INTERCEPT)
            if any(set(term) not in map(set, left) for term in right):
                raise self.error(operator, "Only a term that comes earlier can be taken out.")
            return [term for term in left if set(term) not in map(set, right)]
        products = [tuple(dict.fromkeys(a + b)) for a in left for b in right]
        distinct: dict[frozenset[Factor], Term] = {}
        for term in {"+": left + right, ":": products, "*": left + right + products}[operator.lexeme]:
            distinct.setdefault(frozenset(term), term)
        return list(distinct.values())

    def group(self, node: Any) -> list[Term]:
        if getattr(node.left, "value", None) != 1 or type(node.right).__name__ not in ("Variable", "QuotedName"):
            raise self.error(
                node.operator, "Write a group as (1|column), in brackets. A slope by group is x:(1|column)."
            )
        return [(Factor("group", (self.variable(node.right),)),)]

    def function(self, node: Any) -> str:
        token = getattr(node.callee, "name", None)
        name = getattr(token, "lexeme", "(")
        if name not in _USAGE:
            raise self.error(token or name, f"It has no function {name!r}, only {preview(list(_USAGE))}. {_DERIVED}")
        return name

    def call(self, node: Any) -> list[Term]:
        function = self.function(node)
        variables = []
        options = []
        for argument in node.args:
            is_named = type(argument).__name__ == "Assign"
            name, value = (argument.name.name.lexeme, argument.value) if is_named else (None, argument)
            if is_named or type(value).__name__ == "Literal":
                options.append((name, _constant(value)))
            else:
                variables.append(self.variable(value))

        match function, variables, options:
            case "C", [Variable(is_logged=False) as x], [] | [("ref", str() | int() | float())]:
                return [(Factor("category", (x,), dict(options).get("ref")),)]
            case "poly", [x], [(None | "degree", int(degree))] if 1 <= degree <= 10:
                return [(Factor("poly", (x,), degree),)]
            case "s", [_] | [_, _], [] | [("k", int())] if len(set(variables)) == len(variables):
                size: Any = dict(options).get("k", _BASIS_SIZES[len(variables)])
                if 4 <= size <= 200:
                    return [*((Factor("plain", (x,)),) for x in variables), (Factor("smooth", tuple(variables), size),)]
        raise self.error(node.callee.name, f"Write it as {_USAGE[function]}.")

    def variable(self, node: Any) -> Variable:
        match type(node).__name__:
            case "Variable" if node.level is None:
                return Variable(node.name.lexeme)
            case "QuotedName":
                return Variable(node.expression.lexeme[1:-1])
            case "Call" if self.function(node) == "log":
                inside = [self.variable(argument) for argument in node.args]
                if len(inside) == 1 and not inside[0].is_logged:
                    return inside[0]._replace(is_logged=True)
        parts = vars(getattr(node, "callee", node))
        place = parts.get("operator") or parts.get("name") or str(parts.get("value", "~"))
        raise self.error(place, f"A column's name, or log(name), belongs here. {_DERIVED}")


def _constant(node: Any) -> Any:
    """The text or number that a node spells out, with any sign. None for anything else."""
    if type(node).__name__ == "Unary" and isinstance(number := _constant(node.right), int | float):
        return -number if node.operator.lexeme == "-" else number
    return node.value if type(node).__name__ == "Literal" else None
