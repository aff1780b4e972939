import re

import pytest

from shared.config.where import parse_where_clause

LAST_RUN = "$analytic.AnalyticLastSuccessfulRunScheduledStartTime"
SCHEDULED_RUN = "$analytic.AnalyticScheduledStartTime"


def translate_to_sql(where):
    """Return the SQL for `where`, without the outer parentheses or the spaces around punctuation."""
    sql = parse_where_clause(where).format_window_sql("@last", "@now")
    return re.sub(r"(?<=\() +| +(?=[),])", "", sql)[1:-1]


@pytest.mark.parametrize(
    ("where", "expected_sql"),
    [
        ("a.b[0].c = 1", '(c["a"]["b"][0]["c"] = 1)'),
        ("value > 1 and order = 2", '(c["value"] > 1) AND (c["order"] = 2)'),
        ("notes = TRUE or a.in = null", '(c["notes"] = true) OR (c["a"]["in"] = null)'),
        ("c.a = c['b-1'] and c = 1", """(c["a"] = c['b-1']) AND (c["c"] = 1)"""),
        ("a NOT LIKE '%b and c!%' ESCAPE '!'", """(c["a"] NOT LIKE '%b and c!%' ESCAPE '!')"""),
        ("not a = 1", 'NOT ((c["a"] = 1))'),
        ("udf.f(a, {b: d})", 'udf.f(c["a"], { b : c["d"] })'),
        (r"a = 'it\'s) OR (b'", r"""(c["a"] = 'it\'s) OR (b')"""),
        (
            f"a = 'see {SCHEDULED_RUN}' or a = '$analytic.x'",
            f"""(c["a"] = 'see {SCHEDULED_RUN}') OR (c["a"] = '$analytic.x')""",
        ),
        (f"t > '{LAST_RUN}' and t <= \"{SCHEDULED_RUN}\"", '(c["t"] > @last) AND (c["t"] <= @now)'),
        (f"{LAST_RUN.replace('analytic', 'feature')} < t", '(c["t"] > @last)'),
        (f"t between {LAST_RUN} and '{SCHEDULED_RUN}'", '((c["t"] >= @last) AND (c["t"] <= @now))'),
    ],
)
def test_window_sql_qualifies_fields_and_preserves_other_tokens(where, expected_sql):
    assert translate_to_sql(where) == expected_sql


def test_unbounded_sql_replaces_negated_bound_with_false():
    clause = parse_where_clause(f"not t <= {LAST_RUN} and t <= {SCHEDULED_RUN}")

    assert clause.format_unbounded_sql() == "( NOT ( false ) AND true )"


@pytest.mark.parametrize(
    ("where", "expected_position", "expected_message"),
    [
        ("a = 1) OR (1 = 1", 6, "is unexpected"),
        ("a = 1 ORDER BY a", 7, "is unexpected"),
        ("a = 1; SELECT 1", 6, "is unexpected"),
        ("a = 1 -- b", 7, "no comments"),
        ("a = @last", 5, "is unexpected"),
        ("SELECT * FROM c WHERE a = 1", 15, "only the condition"),
        ("a = 'open", 5, "single quotes"),
        ("(a = 1 ", 7, "is incomplete"),
        ("order-id = 1", 6, "hyphen"),
        ("t > '$analytic.AnalyticScheduledTime'", 5, "Did you mean $analytic.AnalyticScheduledStartTime"),
        ("t = $now", 5, "not a variable"),
        (f"t > LOWER('{LAST_RUN}')", 11, "the entire operand"),
        (f"t < {SCHEDULED_RUN} and t > {LAST_RUN}", 5, "would lose a document"),
    ],
)
def test_parse_where_clause_reports_error_position(where, expected_position, expected_message):
    with pytest.raises(ValueError, match=f"at position {expected_position}, .*{re.escape(expected_message)}"):
        parse_where_clause(where)


def test_parse_where_clause_rejects_deep_nesting():
    with pytest.raises(ValueError, match="too deeply"):
        parse_where_clause("(" * 5000 + "a" + ")" * 5000)
