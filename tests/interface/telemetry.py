"""The metrics and log fields that alerts and the workbook query."""

import ast
from collections import defaultdict
from pathlib import Path

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import shared
from shared import metrics
from shared.adapters.azure.monitor import create_metric_sink
from shared.metrics import Metric

LOG_METHODS = ("debug", "info", "warning", "error", "exception", "critical", "log")


def describe_telemetry():
    metrics_by_constant = {name: value for name, value in vars(metrics).items() if isinstance(value, Metric)}
    recorded_dimensions = defaultdict(set)
    log_keys = set()
    for function, call in iter_method_calls():
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        constant = ast.unparse(call.func.value).rpartition(".")[2]
        if constant in metrics_by_constant:
            recorded_dimensions[metrics_by_constant[constant].name].update(keywords)
        elif call.func.attr in LOG_METHODS and "extra" in keywords:
            log_keys.add(" ".join(sorted(iter_dict_keys(keywords["extra"], function))))
    return {
        "metrics": {
            metric.name: describe_instrument(metric)
            | {"dimensions": dict(metric.dimensions), "recordedDimensions": sorted(recorded_dimensions[metric.name])}
            for metric in metrics_by_constant.values()
        },
        "placeholderDocuments": [metrics.ALL_DOCUMENTS, metrics.UNKNOWN_DOCUMENT],
        "logExtraKeys": sorted(log_keys),
    }


def describe_instrument(metric):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    create_metric_sink(provider.get_meter("snapshot"))(metric, 1, {})
    [exported] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return {"exportedName": exported.name, "unit": exported.unit, "aggregation": type(exported.data).__name__}


def iter_method_calls():
    """Yield each function and method call in the modules that may emit telemetry.

    Dimensions and log fields are declared only at their call sites, so they are read from the syntax tree.
    """
    for path in Path(shared.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "metrics" not in source and "logging" not in source:
            continue
        for function in ast.walk(ast.parse(source)):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                for node in ast.walk(function):
                    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                        yield function, node


def iter_dict_keys(expression, function):
    """Yield the keys of `expression`, which is a dict literal or a variable that `function` fills."""
    if isinstance(expression, ast.Dict):
        yield from map(ast.literal_eval, expression.keys)
        return
    assert isinstance(expression, ast.Name), f"Cannot read the keys of extra={ast.unparse(expression)}."
    for node in ast.walk(function):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if ast.unparse(target) == expression.id:
                    yield from iter_dict_keys(node.value, function)
                elif isinstance(target, ast.Subscript) and ast.unparse(target.value) == expression.id:
                    yield ast.literal_eval(target.slice)
