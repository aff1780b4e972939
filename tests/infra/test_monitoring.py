"""Tests of the workbook and alert queries against Microsoft's KQL parser, the app's metrics and the runbook."""

import re

import pytest

from shared import metrics
from tests.support import bicep, kql
from tests.support.bicep import REPOSITORY_ROOT

MONITORING_DIRECTORY = REPOSITORY_ROOT / "infra/monitoring"
QUERIES = {f"{path.parent.name}/{path.stem}": path.read_text() for path in sorted(MONITORING_DIRECTORY.rglob("*.kql"))}
METRICS_BY_NAME = {value.name: value for value in vars(metrics).values() if isinstance(value, metrics.Metric)}
RUNBOOK = (REPOSITORY_ROOT / "docs/runbook.md").read_text()
TABLE_SCHEMAS = {
    "AppMetrics": "TimeGenerated: datetime, Name: string, ItemCount: int, Sum: real, Max: real, Properties: dynamic",
    "AppTraces": "TimeGenerated: datetime, Message: string, SeverityLevel: int, Properties: dynamic",
}


@pytest.fixture(scope="module")
def parse_results():
    """The parser's result for each of `QUERIES`, by name."""
    return dict(zip(QUERIES, kql.parse_kql(QUERIES.values(), TABLE_SCHEMAS), strict=True))


@pytest.fixture(scope="module")
def template_variables():
    """The variables `alerts` and `panels`, with their queries inlined.

    The compiler stores each loaded file in a separate variable, to which `query` refers.
    """
    modules = bicep.compile_bicep(MONITORING_DIRECTORY / "main.bicep")["resources"]
    return {
        name: [entry | {"query": variables[entry["query"].split("'")[1]]} for entry in variables[name]]
        for variables in (module["properties"]["template"]["variables"] for module in modules)
        for name in variables.keys() & {"alerts", "panels"}
    }


def test_parser_accepts_every_query(parse_results):
    assert {name: result.problems for name, result in parse_results.items()} == {name: [] for name in QUERIES}


def test_template_deploys_every_query(template_variables):
    entries = template_variables["alerts"] + template_variables["panels"]

    assert sorted(entry["query"] for entry in entries) == sorted(QUERIES.values())


@pytest.mark.parametrize("query_name", [name for name, query in QUERIES.items() if "AppMetrics" in query])
def test_query_uses_only_declared_metrics_and_dimensions(query_name):
    query = QUERIES[query_name]
    queried_metrics = [METRICS_BY_NAME[name] for name in re.findall(r'"(twinmapper\.[^"]*)"', query)]
    allowed_values = {key: values for metric in queried_metrics for key, values in metric.dimensions.items()}

    assert queried_metrics
    assert set(re.findall(r"Properties\.(\w+)", query)) <= allowed_values.keys()
    for key, value in re.findall(r'(\w+)\)? == "([^"]*)"', query):
        assert key == "Name" or value in allowed_values[key]


def test_trace_queries_use_only_logged_fields():
    source = (REPOSITORY_ROOT / "shared/entrypoints/triggers/files.py").read_text()
    queried_fields = {
        key for query in QUERIES.values() if "AppTraces" in query for key in re.findall(r"Properties\.(\w+)", query)
    }

    assert queried_fields and queried_fields <= set(re.findall(r'"(\w+)"(?::|\] =)', source))


@pytest.mark.parametrize("metric_name", METRICS_BY_NAME)
def test_metric_is_recorded_queried_and_documented(metric_name):
    metric = METRICS_BY_NAME[metric_name]
    (constant_name,) = (name for name, value in vars(metrics).items() if value is metric)
    (runbook_row,) = (line for line in RUNBOOK.splitlines() if line.startswith(f"| `{metric_name}`"))

    assert any(f"metrics.{constant_name}" in path.read_text() for path in (REPOSITORY_ROOT / "shared").rglob("*.py"))
    assert any(f'"{metric_name}"' in query for query in QUERIES.values())
    for key, values in metric.dimensions.items():
        assert all(f"`{term}`" in runbook_row for term in (key, *(values or ())))


def test_alerts_query_metrics_and_split_by_string_columns(template_variables, parse_results):
    for alert in template_variables["alerts"]:
        query_name = f"alerts/{alert['id']}"
        columns = parse_results[query_name].columns

        assert alert["query"] == QUERIES[query_name]
        assert set(re.findall(r"\bApp[A-Z]\w+", alert["query"])) == {"AppMetrics"}
        assert all(columns.get(column) == "string" for column in alert["splitBy"])
        assert "datetime" not in columns.values(), "Azure would evaluate rows by a datetime column, not over the window"


def test_runbook_documents_every_alert(template_variables):
    entries = dict(re.findall(r"^### (\S+)\n(.*?)(?=^#|\Z)", RUNBOOK, re.MULTILINE | re.DOTALL))

    assert entries.keys() == {alert["id"] for alert in template_variables["alerts"]}
    assert all(label in entry for entry in entries.values() for label in ("**Means:**", "**Do:**", "**Clears:**"))
