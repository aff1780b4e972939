"""A fake Functions host for Microsoft's Python worker, which runs in a child process on the deployed Python version.

    with FunctionsWorker(settings) as worker:
        worker.invoke_blob_trigger("in/plant-a/day.csv")
        worker.invoke_timer_trigger("sweep")
        worker.invoke_http_trigger("POST", "/api/things?x=1", b"{}").status
        event = HubEvent(b"1", system_properties={"iothub-connection-device-id": "pump-1"})
        worker.invoke_event_hub_trigger("receive_device_messages", [event])

Invocations are sequential, and the app logs to stderr. Only trigger dispatch is simulated: function keys, retries,
checkpoints and the limits in host.json are not.
"""

import json
import multiprocessing
import os
import re
import subprocess
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.worker_messages import Message, ParameterBinding, StatusResult, TypedData

REPOSITORY_ROOT = Path(__file__).parents[2]
WORKER_PYTHON = REPOSITORY_ROOT / ".tools/worker/bin/python"
RESPONSE_TIMEOUT_SECONDS = 300


class WorkerError(Exception):
    """Indexing or an invocation failed. If the app raised an exception, the message is its traceback."""


@dataclass(frozen=True)
class IndexedFunction:
    """The metadata that the worker reports for one function."""

    id: str
    trigger: dict
    """The trigger binding, as the host receives it."""
    retry: Message | None


@dataclass(frozen=True)
class HubEvent:
    """An event to pass to an Event Hub trigger."""

    body: bytes
    properties: dict = field(default_factory=dict)
    system_properties: dict = field(default_factory=dict)
    """Extends or overrides the default sequence number, offset, partition key and enqueued time."""


@dataclass(frozen=True)
class WorkerHttpResponse:
    """The response of an HTTP trigger."""

    status: int
    headers: dict
    body: bytes


class FunctionsWorker:
    """A worker process with an indexed app. The process receives `settings`, and inherits no environment variable."""

    def __init__(self, settings=None, *, app_directory=REPOSITORY_ROOT):
        if not (WORKER_PYTHON.exists() and (WORKER_PYTHON.parents[1] / ".installed").exists()):
            from tests.support.prerequisites import skip_missing_prerequisite

            skip_missing_prerequisite(
                "The Functions worker", "Install Python 3.14 from https://www.python.org, then run scripts/test."
            )
        self.settings = dict(settings or {})
        self.cpu_seconds = 0.0
        """The CPU time that the worker process had used at its last response."""
        self._app_directory = Path(app_directory)
        self.next_sequence_number = 0
        self._connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            self.process = subprocess.Popen(
                [WORKER_PYTHON, "-m", "tests.support.worker_process", str(child_connection.fileno()), app_directory],
                cwd=REPOSITORY_ROOT,
                env={"PATH": os.defpath} | self.settings,
                stdin=subprocess.DEVNULL,
                pass_fds=[child_connection.fileno()],
            )
        try:
            self._send_request("worker_init_request", capabilities={}, function_app_directory=str(app_directory))
            metadata_results = self._send_request("functions_metadata_request").function_metadata_results
            self.functions = {metadata.name: _parse_function_metadata(metadata) for metadata in metadata_results}
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        self.process.kill()
        self.process.wait()
        self._connection.close()

    def invoke_blob_trigger(self, path, *, container=None):
        """Invoke each blob trigger that matches `path`, as an Event Grid event does. Return whether any matched."""
        container = container or self.settings["STORAGE_CONTAINER"]
        matching_functions = [
            function
            for function in self._find_functions("blobTrigger")
            # In a blob path, every {name} matches slashes too.
            if _match_template(function.trigger["path"].replace("{", "{*"), f"{container}/{path}") is not None
        ]
        for function in matching_functions:
            content = {"Connection": function.trigger["connection"], "ContainerName": container, "BlobName": path}
            blob_reference = Message(
                version="1.0",
                source="AzureStorageBlobs",
                content_type="application/json",
                content=json.dumps(content).encode(),
            )
            self._invoke_function(function, TypedData(model_binding_data=blob_reference))
        return bool(matching_functions)

    def invoke_timer_trigger(self, function_name, *, past_due=False):
        self._invoke_function(self.functions[function_name], _make_json_data({"IsPastDue": past_due}))

    def invoke_http_trigger(self, method, target, body=b"", *, headers=None, content_length=True):
        """Call the first function whose route and methods match. `target` is a path with an optional query.

        Sets Content-Length as a client does, unless `headers` has Transfer-Encoding or `content_length` is false
        (an HTTP/2 stream). Like the host, discards a body that has no Content-Length.
        """
        url = urlsplit(target)
        headers = {"host": "localhost"} | {name.lower(): value for name, value in (headers or {}).items()}
        if content_length and "transfer-encoding" not in headers and (body or method in ("POST", "PUT", "PATCH")):
            headers.setdefault("content-length", str(len(body)))
        forwarded_body = TypedData(bytes=body) if int(headers.get("content-length", 0)) > 0 else TypedData()
        for function in self._find_functions("httpTrigger"):
            route = "/".join(filter(None, (self._read_route_prefix(), function.trigger["route"].lstrip("/"))))
            params = _match_template(f"/{route}", unquote(url.path))
            if params is not None and method in (function.trigger.get("methods") or [method]):
                request = Message(
                    method=method,
                    url=f"http://localhost{target}",
                    headers=headers,
                    params=params,
                    query=dict(parse_qsl(url.query, keep_blank_values=True)),
                    body=forwarded_body,
                )
                response = self._invoke_function(function, TypedData(http=request)).http
                return WorkerHttpResponse(int(response.status_code), response.headers, response.body.bytes)
        return WorkerHttpResponse(404, {}, b"")

    def invoke_event_hub_trigger(self, function_name, events, *, partition="0", retry_count=0):
        """Invoke an Event Hub trigger with `events` as one batch."""
        function = self.functions[function_name]
        if (function.trigger.get("cardinality"), function.trigger.get("dataType")) != ("MANY", "BINARY"):
            raise WorkerError(
                f"{function_name} needs cardinality MANY and data_type BINARY, or the host parses each body"
            )
        system_properties = [
            {
                "SequenceNumber": sequence_number,
                "Offset": str(sequence_number * 1024),
                "PartitionKey": None,
                "EnqueuedTimeUtc": "2024-01-10T09:00:00Z",
            }
            | event.system_properties
            for sequence_number, event in enumerate(events, self.next_sequence_number)
        ]
        self.next_sequence_number += len(events)
        metadata = {
            "PartitionContext": _make_json_data({"PartitionId": partition}),
            "PropertiesArray": _make_json_data([event.properties for event in events]),
            "SystemPropertiesArray": _make_json_data(system_properties),
        }
        bodies = TypedData(collection_bytes=Message(bytes=[event.body for event in events]))
        self._invoke_function(function, bodies, metadata, retry_count)

    def _find_functions(self, trigger_type):
        return [function for function in self.functions.values() if function.trigger["type"] == trigger_type]

    def _read_route_prefix(self):
        host_json_path = self._app_directory / "host.json"
        extensions = json.loads(host_json_path.read_text()).get("extensions", {}) if host_json_path.exists() else {}
        return extensions.get("http", {}).get("routePrefix", "api")

    def _invoke_function(self, function, data, metadata=None, retry_count=0):
        return self._send_request(
            "invocation_request",
            invocation_id=str(uuid.uuid4()),
            function_id=function.id,
            input_data=[ParameterBinding(name=function.trigger["name"], data=data)],
            trigger_metadata=metadata or {},
            trace_context=Message(trace_parent="", trace_state="", attributes={}),
            retry_context=Message(
                retry_count=retry_count,
                max_retry_count=function.retry.max_retry_count if function.retry else 0,
                exception=None,
            ),
        ).return_value

    def _send_request(self, request_type, **fields):
        """Send a request to the worker, and return its response. Raise `WorkerError` on failure, exit or timeout."""
        self._connection.send((request_type, Message(**fields)))
        if not self._connection.poll(RESPONSE_TIMEOUT_SECONDS):
            raise WorkerError(f"The worker did not respond to {request_type} within {RESPONSE_TIMEOUT_SECONDS} s")
        try:
            response, self.cpu_seconds = self._connection.recv()
        except EOFError, ConnectionError:
            raise WorkerError(f"The worker exited with code {self.process.wait()}") from None
        if response.result.status != StatusResult.Success:
            raise WorkerError(response.result.exception.stack_trace)
        return response


def _parse_function_metadata(metadata):
    (trigger,) = (binding for binding in map(json.loads, metadata.raw_bindings) if binding["type"].endswith("Trigger"))
    return IndexedFunction(metadata.function_id, trigger, metadata.retry_options)


def _make_json_data(value):
    return TypedData(json=json.dumps(value))


def _match_template(template, path):
    """Return the values of the {name}, {name?} and {*name} parameters of `template`, or None if `path` mismatches."""
    pattern = re.sub(r"\\\{\\\*(\w+)\\\}", r"(?P<\1>.*)", re.escape(template))
    pattern = re.sub(r"\\\{(\w+)\\\?\\\}", r"(?P<\1>[^/]*)", pattern)
    match = re.fullmatch(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", pattern), path)
    return match and match.groupdict()
