"""Export of logs and metrics to Azure Monitor, through the OpenTelemetry providers of the Functions worker."""

import functools
import logging
import sys
from collections.abc import Callable, Mapping

from azure.core.settings import settings
from opentelemetry.metrics import Meter, get_meter

from shared import metrics
from shared.metrics import Metric


def configure_telemetry() -> None:
    """Set the log levels, disable library tracing and install the metric sink, for the entire process."""
    # The host's log level does not apply to the worker's loggers.
    logging.getLogger("shared").setLevel(logging.INFO)
    # At INFO the SDKs log every request. The worker's loggers are children of "azure.functions".
    logging.getLogger("azure").setLevel(logging.WARNING)
    logging.getLogger("azure.functions").setLevel(logging.INFO)
    _disable_library_tracing()
    metrics.set_metric_sink(create_metric_sink(get_meter("twinmapper")))


def create_metric_sink(meter: Meter) -> metrics.MetricSink:
    """Return a sink that records each metric on an instrument of `meter`, which it creates on first use."""

    @functools.cache
    def get_recorder(metric: Metric) -> Callable[[float, Mapping[str, str]], None]:
        if metric.kind == "count":
            return meter.create_counter(metric.name).add
        # Unlike a gauge, a histogram exports nothing once recording stops, and retains each minute's maximum.
        return meter.create_histogram(metric.name, unit="s").record

    return lambda metric, value, dimensions: get_recorder(metric)(value, dimensions)


def _disable_library_tracing() -> None:
    """Stop the worker from tracing HTTP calls, whose spans would contain twin ids, keys and service responses."""
    settings.tracing_enabled = False
    if instrumentor_module := sys.modules.get("opentelemetry.instrumentation.instrumentor"):
        for instrumentor_class in instrumentor_module.BaseInstrumentor.__subclasses__():
            if (instrumentor := instrumentor_class._instance) and instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.uninstrument()
