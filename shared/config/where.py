"""Parses a Cosmos DB source's `where` clause and translates it to the Cosmos DB query language.

The grammar accepts a single scalar expression, so a clause cannot append anything else to the query.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from lark import Lark, ParseTree, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from shared.config.base import find_closest_match
from shared.errors import format_hint

LAST_RUN_VARIABLE = "AnalyticLastSuccessfulRunScheduledStartTime"
SCHEDULED_RUN_VARIABLE = "AnalyticScheduledStartTime"

# Keywords are contextual, so `value` and `order` can be field names.
_GRAMMAR = r"""
?start: expression
?expression: disjunction | disjunction "?" expression ":" expression | disjunction "??" expression
?disjunction: conjunction | disjunction OR conjunction
?conjunction: negation | conjunction AND negation
?negation: predicate | NOT negation
?predicate: sum | comparison | between
          | sum NOT? IN "(" _list ")"
          | sum NOT? LIKE sum (ESCAPE TEXT)?
comparison: sum COMPARE sum
between: sum NOT? BETWEEN sum AND sum
?sum: signed | sum (OPERATOR | "+" | MINUS) signed
?signed: term | ("+" | MINUS | "~") signed
?term: field | member | index | call | group | literal | variable | array | object
field: NAME
member: term "." NAME
index: term "[" expression "]"
call: (field | member) "(" _list? ")"
group: "(" expression ")"
literal: TEXT | NUMBER | CONSTANT
variable: VARIABLE
array: "[" _list? "]"
object: "{" (_pair ("," _pair)*)? "}"
_pair: (NAME | TEXT) ":" expression
_list: expression ("," expression)*

OR.2: /or\b/i
AND.2: /and\b/i
NOT.2: /not\b/i
IN.2: /in\b/i
LIKE.2: /like\b/i
ESCAPE.2: /escape\b/i
BETWEEN.2: /between\b/i
CONSTANT.2: /(true|false|null|undefined)\b/i
OPERATOR.2: /\|\||>>>|>>|<<|[*\/%&|^]/
COMPARE: /<=|>=|<>|!=|[<>=]/
// Neither a comment nor a hyphen in a name may be parsed as a subtraction.
MINUS: /(?<![^\W\d])-(?!-)|-(?!-|[^\W\d])/
NAME: /[^\W\d]\w*/
VARIABLE: /\$[\w.]*/
NUMBER: /(0x[0-9a-f]+|[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?)\b/i
TEXT: /'([^'\\\x00-\x1f]|\\['"\\\/bfnrt]|\\u[0-9a-fA-F]{4})*'/
    | /"([^"\\\x00-\x1f]|\\['"\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/
%ignore /\s+/
"""

_SYNTAX_HINTS_BY_CHARACTER = {
    "'": "Enclose a string in single quotes, with \\' for a quote and \\\\ for a backslash",
    "-": 'There are no comments, and a name with a hyphen is written c["order-id"]',
}
_DEFAULT_SYNTAX_HINT = "Write only the condition, as in road_type = 'asphalt' and speed > 50"

_VARIABLE_PATTERN = re.compile(r"\$(?:analytic|feature)\.(\w*)", re.IGNORECASE)
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED_OPERATORS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True)
class TimeBound:
    """A comparison of a document's value with a time variable, normalized to `operand operator variable`."""

    operand_sql: str
    operand_text: str
    """The operand as the user wrote it."""
    operator: str
    variable: str
    is_negated: bool
    """Whether an odd number of NOT operators encloses the comparison."""
    position: int
    """The variable's character offset in the clause."""

    @property
    def effective_operator(self) -> str:
        """The operator after the enclosing NOT operators are applied."""
        return _NEGATED_OPERATORS[self.operator] if self.is_negated else self.operator


@dataclass(frozen=True)
class WhereClause:
    """A translated clause: SQL fragments, and the time bounds whose values each run supplies."""

    fragments: tuple[str | TimeBound, ...] = ("true",)

    @property
    def bounds(self) -> list[TimeBound]:
        return [fragment for fragment in self.fragments if isinstance(fragment, TimeBound)]

    def format_window_sql(self, last_run_parameter: str, scheduled_run_parameter: str) -> str:
        """Return the SQL condition, with the named query parameters substituted for the two variables."""
        parameters = {LAST_RUN_VARIABLE: last_run_parameter, SCHEDULED_RUN_VARIABLE: scheduled_run_parameter}
        return " ".join(
            fragment
            if isinstance(fragment, str)
            else f"({fragment.operand_sql} {fragment.operator} {parameters[fragment.variable]})"
            for fragment in self.fragments
        )

    def format_unbounded_sql(self) -> str:
        """Return a SQL condition that is true for every document that any time window could select."""
        return " ".join(
            fragment if isinstance(fragment, str) else json.dumps(not fragment.is_negated)
            for fragment in self.fragments
        )


@lru_cache(256)
def parse_where_clause(text: str) -> WhereClause:
    """Parse and translate a `where` clause.

    Raises:
        ValueError: The clause is invalid. The message has the position of the error.
    """
    try:
        clause = WhereClause(("(", *_translate_condition(_parse_tree(text), text, is_negated=False), ")"))
    except RecursionError:
        raise ValueError("the clause is nested too deeply. For a long list of values, use IN") from None
    operands_with_exclusive_start = {
        bound.operand_sql
        for bound in clause.bounds
        if (bound.variable, bound.effective_operator) == (LAST_RUN_VARIABLE, ">")
    }
    for bound in clause.bounds:
        is_exclusive_end = (bound.variable, bound.effective_operator) == (SCHEDULED_RUN_VARIABLE, "<")
        if is_exclusive_end and bound.operand_sql in operands_with_exclusive_start:
            raise _make_position_error(
                bound.position, "> with < would lose a document on the boundary between two windows. Use > with <="
            )
    return clause


def _parse_tree(text: str) -> ParseTree:
    try:
        return _get_parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type != "$END":
            unexpected_text = str(error.token)
        elif isinstance(error, UnexpectedCharacters):
            unexpected_text = error.char
        else:
            message = f"the clause is incomplete. {_DEFAULT_SYNTAX_HINT}"
            raise _make_position_error(len(text.rstrip()), message) from None
        hint = _SYNTAX_HINTS_BY_CHARACTER.get(unexpected_text[0], _DEFAULT_SYNTAX_HINT)
        raise _make_position_error(error.pos_in_stream or 0, f"{unexpected_text!r} is unexpected. {hint}") from None


@cache
def _get_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", keep_all_tokens=True, propagate_positions=True)


def _translate_condition(node: ParseTree, text: str, *, is_negated: bool) -> Iterator[str | TimeBound]:
    """Yield the fragments for a boolean `node`. Variables may occur only in comparisons under AND, OR and NOT."""
    children: list[Any] = node.children
    if node.data in ("disjunction", "conjunction", "group", "negation"):
        for child in children:
            if isinstance(child, Token):
                yield child.upper()
            elif node.data == "negation":
                yield from ("(", *_translate_condition(child, text, is_negated=not is_negated), ")")
            else:
                yield from _translate_condition(child, text, is_negated=is_negated)
    elif node.data == "comparison" and children[1] in _MIRRORED_OPERATORS:
        yield _translate_comparison(children[0], str(children[1]), children[2], text, is_negated=is_negated)
    elif node.data == "between" and any(_parse_variable(limit, strict=True) for limit in children[-3::2]):
        has_not = children[1].type == "NOT"
        lower_bound = _translate_comparison(children[0], ">=", children[-3], text, is_negated=is_negated != has_not)
        upper_bound = _translate_comparison(children[0], "<=", children[-1], text, is_negated=is_negated != has_not)
        yield from ("NOT (" if has_not else "(", lower_bound, "AND", upper_bound, ")")
    else:
        yield _translate_expression(node)


def _translate_comparison(
    left: ParseTree, operator: str, right: ParseTree, text: str, *, is_negated: bool
) -> str | TimeBound:
    """Return a `TimeBound` if either side is a variable, and otherwise the SQL of the comparison."""
    for operand, bound_operator, other_side in ((left, operator, right), (right, _MIRRORED_OPERATORS[operator], left)):
        if variable := _parse_variable(other_side, strict=True):
            operand_sql = _translate_expression(operand)
            operand_text = text[operand.meta.start_pos : operand.meta.end_pos]
            return TimeBound(operand_sql, operand_text, bound_operator, variable, is_negated, other_side.meta.start_pos)
    return f"({_translate_expression(left)} {operator} {_translate_expression(right)})"


def _translate_expression(node: ParseTree | Token) -> str:
    """Return the SQL for `node`, which must not contain a variable."""
    if isinstance(node, Token):
        return node.lower() if node.type == "CONSTANT" else str(node)
    if _parse_variable(node):
        # Only a direct comparison lets the reader verify that both sides have the same timestamp format.
        raise _make_position_error(
            node.meta.start_pos, "a variable must be the entire operand of <, <=, >, >= or BETWEEN"
        )
    children = list[Any](node.children)
    first_child, *other_children = children
    match node.data:
        case "field":
            return f"c[{json.dumps(first_child)}]"
        case "member" | "index":
            container = "c" if _get_field_name(first_child) == "c" else _translate_expression(first_child)
            selector = other_children[1]
            return f"{container}[{json.dumps(selector) if node.data == 'member' else _translate_expression(selector)}]"
        case "call":
            if first_child.data == "member" and _get_field_name(first_child.children[0]) != "udf":
                raise _make_position_error(
                    first_child.meta.start_pos, "a function takes the field as an argument, as in LOWER(name)"
                )
            function_name = _get_field_name(first_child) or f"udf.{first_child.children[2]}"
            return function_name + " ".join(map(_translate_expression, other_children))
        case "negation":
            return f"(NOT ({_translate_expression(other_children[0])}))"
        case "predicate" | "comparison" | "between":
            return f"({' '.join(map(_translate_expression, children))})"
    return " ".join(map(_translate_expression, children))


def _get_field_name(node: ParseTree) -> str | None:
    return str(node.children[0]) if node.data == "field" else None


def _parse_variable(node: ParseTree, *, strict: bool = False) -> str | None:
    """Return the name of the variable that `node` is, or None if it is not a variable.

    A string literal is a variable if it contains nothing else. With `strict`, a quoted variable with an unknown name
    is an error instead of an ordinary string.
    """
    if node.data not in ("variable", "literal"):
        return None
    token = str(node.children[0])
    match = _VARIABLE_PATTERN.fullmatch(token if node.data == "variable" else token[1:-1])
    name = match[1] if match else token
    if match and name in (LAST_RUN_VARIABLE, SCHEDULED_RUN_VARIABLE):
        return name
    if node.data == "variable" or (strict and match):
        closest_match = find_closest_match(name, [LAST_RUN_VARIABLE, SCHEDULED_RUN_VARIABLE]) or LAST_RUN_VARIABLE
        hint = format_hint(f"$analytic.{closest_match}", quote=False)
        raise _make_position_error(node.meta.start_pos, f"{token} is not a variable. {hint}")
    return None


def _make_position_error(position: int, message: str) -> ValueError:
    return ValueError(f"at position {position + 1}, {message}")
