import pytest

from shared.common.json_text import evaluate_expression, find_text_at, get_value_at, is_json_too_deep, parse_simple_path
from shared.errors import InvalidInputError


@pytest.mark.parametrize(
    ("expression", "expected"),
    [(".", ()), (" .a.b ", ("a", "b")), ('."a-b".["c.\\"d"][0].[-1]', ("a-b", 'c."d', 0, -1))],
)
def test_parse_simple_path_returns_segments(expression, expected):
    assert parse_simple_path(expression) == expected


@pytest.mark.parametrize("expression", ["", "a", "[0]", "..", ".a-b", ".a[]", ".a?", '."\\(.x)"', ".a | .b", ".a."])
def test_parse_simple_path_returns_none_for_other_expressions(expression):
    assert parse_simple_path(expression) is None


def test_get_value_at_returns_none_for_missing_path():
    value = {"a": [1, {"b": 2}]}
    paths = [("a", -1, "b"), ("a", 2), ("a", "b"), (0,)]
    assert [get_value_at(value, path) for path in paths] == [2, None, None, None]


@pytest.mark.parametrize(
    ("path", "expected"),
    [(("a", 0), b"1.10"), (("a", -1, "b"), b"null"), (("a", 2), None), (("a", "b"), None), ((0,), None)],
)
def test_find_text_at_preserves_digits_and_distinguishes_missing_from_null(path, expected):
    assert find_text_at(b'{"a": [1.10, {"b": null}]}', path) == expected


def test_evaluate_expression_fails_only_invalid_text_without_calling_jq():
    valid, invalid, missing = evaluate_expression(".a", [b'{"a":1e400}', b"", b"{}"], get_jq=pytest.fail)

    assert valid == (b"1e400",)
    assert isinstance(invalid, InvalidInputError)
    assert missing == (b"null",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b'[{"a":[1]}]', False),
        (b'[{"a":[{}]}]', True),
        (b"[[[]]]" * 5, False),
        (b"[[[]]][[[[]]]]", True),
        (rb'["\"[[[[", "\\", "{{{{"]', False),
        (rb'["\\", [[[]]]]', True),
        (b"[[[[", True),
        (b"[[][][][", False),
        (b'["[[[[', False),
    ],
)
def test_is_json_too_deep_handles_strings_batches_and_truncated_text(text, expected):
    assert is_json_too_deep(text, 3) is expected
