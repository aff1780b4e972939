"""A fixture that collects the metrics that a test emits, through the OpenTelemetry SDK."""

import pytest

from shared import metrics
from tests.support.metric_points import list_metric_points, select_metric_values


@pytest.fixture
def read_metric(monkeypatch):
    """A function that returns the values of a metric, as `select_metric_values` does."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    from shared.adapters.azure.monitor import create_metric_sink

    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "_sink", create_metric_sink(provider.get_meter("test")))
    return lambda metric: select_metric_values(list_metric_points(reader.get_metrics_data()), metric)
