"""The real app, instrumented as the worker instruments it in Azure, but with in-memory exporters.

The timer function `export` writes the collected telemetry to the path in TELEMETRY_FILE.
"""

import json
import logging
import os
import runpy
from importlib.metadata import entry_points
from pathlib import Path

import azure.functions as func
from azure.core.settings import settings
from azure.core.tracing.ext.opentelemetry_span import OpenTelemetrySpan
from opentelemetry import metrics, trace
from opentelemetry.instrumentation.logging.handler import LoggingHandler
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

metric_reader = InMemoryMetricReader()
span_exporter = InMemorySpanExporter()
log_exporter = InMemoryLogRecordExporter()
metrics.set_meter_provider(MeterProvider([metric_reader]))
tracer_provider = TracerProvider()
tracer_provider.add_span_processor(SimpleSpanProcessor(span_exporter))
trace.set_tracer_provider(tracer_provider)
logger_provider = LoggerProvider()
logger_provider.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))
logging.getLogger("shared").addHandler(LoggingHandler(logger_provider=logger_provider))
settings.tracing_implementation = OpenTelemetrySpan
for entry_point in entry_points(group="opentelemetry_instrumentor"):
    if entry_point.name in ("fastapi", "requests", "urllib", "urllib3"):
        entry_point.load()().instrument(skip_dep_check=True)

app = runpy.run_path(str(Path(__file__).parents[3] / "function_app.py"))["app"]


@app.function_name("export")
@app.timer_trigger(arg_name="timer", schedule="0 0 0 1 1 *")
def export_telemetry(timer: func.TimerRequest) -> None:
    from tests.support.metric_points import list_metric_points

    telemetry = {
        "metrics": list_metric_points(metric_reader.get_metrics_data()),
        "spans": [span.to_json() for span in span_exporter.get_finished_spans()],
        "logs": [
            {"message": log.log_record.body, **log.log_record.attributes} for log in log_exporter.get_finished_logs()
        ],
    }
    Path(os.environ["TELEMETRY_FILE"]).write_text(json.dumps(telemetry))
