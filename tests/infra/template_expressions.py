"""An evaluator for the subset of ARM template expressions that infra/ uses. An unknown function raises KeyError."""

import json
import re
import uuid
from functools import cache, reduce

_TOKEN_PATTERN = re.compile(r"'(?:[^']|'')*'|-?\d+|[\w$]+|\S")


def _compute_union(*collections):
    if isinstance(collections[0], dict):
        return reduce(dict.__or__, collections)
    items = [item for collection in collections for item in collection]
    return [item for index, item in enumerate(items) if item not in items[:index]]


def _compute_guid(*values):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "-".join(values)))


FUNCTIONS = {
    "and": lambda *values: all(values),
    "coalesce": lambda *values: next((value for value in values if value is not None), None),
    "concat": lambda *values: reduce(lambda first, second: first + second, values),
    "contains": lambda container, item: item in container,
    "createArray": lambda *items: list(items),
    "createObject": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "empty": lambda value: not value,
    "endsWith": lambda text, suffix: text.lower().endswith(suffix.lower()),
    "equals": lambda first, second: first == second,
    "false": lambda: False,
    "filter": lambda items, predicate: list(filter(predicate, items)),
    "format": str.format,
    "greater": lambda first, second: first > second,
    "guid": _compute_guid,
    "items": lambda mapping: [{"key": key, "value": value} for key, value in sorted(mapping.items())],
    "join": lambda items, separator: separator.join(items),
    "length": len,
    "map": lambda items, function: list(map(function, items)),
    "mul": lambda first, second: first * second,
    "not": lambda value: not value,
    "null": lambda: None,
    "or": lambda *values: any(values),
    "range": lambda start, count: list(range(start, start + count)),
    "reduce": lambda items, initial, function: reduce(function, items, initial),
    "replace": str.replace,
    "split": str.split,
    "startsWith": lambda text, prefix: text.lower().startswith(prefix.lower()),
    "string": lambda value: value if isinstance(value, str) else json.dumps(value, separators=(",", ":")),
    "substring": lambda text, start, length: text[start : start + length],
    "take": lambda items, count: items[:count],
    "toLower": str.lower,
    "toObject": lambda items, get_key, get_value: {get_key(item): get_value(item) for item in items},
    "trim": str.strip,
    "true": lambda: True,
    "tryGet": lambda mapping, key: (mapping or {}).get(key),
    "union": _compute_union,
    "uniqueString": lambda *values: _compute_guid(*values).replace("-", "")[:13],
    "uriComponent": lambda text: text,
    "utcNow": lambda: "20240110T090000Z",
}


def evaluate_value(value, functions):
    """Return the JSON `value` with every "[expression]" and copy loop in it evaluated."""
    if isinstance(value, list):
        return [evaluate_value(item, functions) for item in value]
    if isinstance(value, dict):
        properties = {
            evaluate_value(key, functions): evaluate_value(item, functions)
            for key, item in value.items()
            if key != "copy"
        }
        return properties | {loop["name"]: expand_copy_loop(loop, functions) for loop in value.get("copy", [])}
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        if value.startswith("[["):
            return value[1:]
        return _evaluate_node(_parse_expression(value[1:-1]), functions)
    return value


def bind_copy_indices(loop, functions):
    """Return a function table for each iteration of a copy `loop`, with `copyIndex` bound to its index."""
    count = evaluate_value(loop["count"], functions)
    return [functions | {"copyIndex": lambda *_, index=index: index} for index in range(count)]


def expand_copy_loop(loop, functions):
    """Return the array that a property or variable copy `loop` produces."""
    return [
        evaluate_value(loop["input"], iteration_functions) for iteration_functions in bind_copy_indices(loop, functions)
    ]


@cache
def _parse_expression(text):
    return _parse_tokens(_TOKEN_PATTERN.findall(text)[::-1])


def _parse_tokens(tokens):
    """Pop one expression from the reversed `tokens`. Return a literal, or a tuple of a function name and arguments."""
    token = tokens.pop()
    if token[0] == "'":
        return token[1:-1].replace("''", "'")
    if token[-1].isdigit() and not token[0].isalpha():
        return int(token)
    node = (token,)
    while tokens.pop() != ")":
        if tokens[-1] != ")":
            node += (_parse_tokens(tokens),)
    while tokens and tokens[-1] in ".[":
        if tokens.pop() == ".":
            node = (".", node, tokens.pop())
        else:
            node = (".", node, _parse_tokens(tokens))
            tokens.pop()
    return node


def _evaluate_node(node, functions):
    match node:
        case (".", container, key):
            return _evaluate_node(container, functions)[_evaluate_node(key, functions)]
        case ("if", condition, true_branch, false_branch):
            return _evaluate_node(true_branch if _evaluate_node(condition, functions) else false_branch, functions)
        case ("lambda", *names, body):
            get_outer_variable = functions.get("lambdaVariables")

            def call_lambda(*values):
                variables = dict(zip(names, values, strict=True))

                def get_variable(name):
                    return variables[name] if name in variables else get_outer_variable(name)

                return _evaluate_node(body, functions | {"lambdaVariables": get_variable})

            return call_lambda
        case (name, *arguments):
            return functions[name](*(_evaluate_node(argument, functions) for argument in arguments))
    return node
