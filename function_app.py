"""Declares the Azure Functions triggers. The function and parameter names are public.

Each function imports its handler on first invocation, so that indexing is fast and requires no settings.
"""

import os
import typing

import azure.functions as func
from azurefunctions.extensions.bindings.blob import BlobClient

from shared.settings import Settings

app = func.FunctionApp()

# This setting is read at import, because the host's %SETTING% syntax has no default value.
# {name} also matches slashes, so the trigger covers subdirectories.
BLOB_TRIGGER_PATH = Settings(os.environ).storage_container + "/in/{name}"


@app.blob_trigger(arg_name="blob", path=BLOB_TRIGGER_PATH, connection="STORAGE", source=func.BlobSource.EVENT_GRID)
def ingest_file(blob: BlobClient) -> None:
    from shared.entrypoints.triggers.files import handle_blob_event

    handle_blob_event(blob.blob_name)


@app.timer_trigger(arg_name="timer", schedule="0 * * * * *")
def sweep(timer: func.TimerRequest) -> None:
    from shared.entrypoints.triggers.files import handle_sweep_timer

    handle_sweep_timer()


@app.timer_trigger(arg_name="timer", schedule="0 * * * * *")
def pull_sources(timer: func.TimerRequest) -> None:
    from shared.entrypoints.triggers.sources import handle_source_timer

    handle_source_timer()


# Without a retry policy, the host advances its checkpoint even after an exception.
retry_without_limit = app.retry(
    strategy="exponential_backoff", max_retry_count="-1", minimum_interval="00:00:05", maximum_interval="00:05:00"
)


@retry_without_limit
@app.event_hub_message_trigger(
    arg_name="events",
    event_hub_name="%EVENTHUB_NAME%",
    connection="EVENTHUB",
    cardinality=func.Cardinality.MANY,
    data_type=func.DataType.BINARY,  # Prevents the host from parsing the message bodies.
)
def receive_events(events: typing.List[func.EventHubEvent]) -> None:  # noqa: UP006 - the worker rejects list[...]
    from shared.entrypoints.triggers.hubs import handle_event_hub_batch

    handle_event_hub_batch(events)


@retry_without_limit
@app.event_hub_message_trigger(
    arg_name="events",
    event_hub_name="%IOTHUB_EVENTS_NAME%",
    connection="EVENTHUB",
    cardinality=func.Cardinality.MANY,
    data_type=func.DataType.BINARY,
)
def receive_device_messages(events: typing.List[func.EventHubEvent]) -> None:  # noqa: UP006 - as above
    from shared.entrypoints.triggers.hubs import handle_iot_hub_batch

    handle_iot_hub_batch(events)


@app.route(route="api/messages/{*rest}", auth_level=func.AuthLevel.FUNCTION)
async def send_messages(req: func.HttpRequest) -> func.HttpResponse:
    from shared.entrypoints.triggers.http import handle_http_request

    return await handle_http_request(req, path_prefix="/api/messages/")


# ANONYMOUS, because the API checks ADMIN_KEY on these routes.
@app.route(route="api/manage/{*rest}", auth_level=func.AuthLevel.ANONYMOUS)
async def manage(req: func.HttpRequest) -> func.HttpResponse:
    from shared.entrypoints.triggers.http import handle_http_request

    return await handle_http_request(req, path_prefix="/api/manage/")


@app.route(route="api/openapi.json", auth_level=func.AuthLevel.ANONYMOUS)
async def describe_api(req: func.HttpRequest) -> func.HttpResponse:
    from shared.entrypoints.triggers.http import handle_http_request

    return await handle_http_request(req, path_prefix="/api/openapi.json")


# The host does not accept an empty route, but an optional segment matches the root path.
@app.route(route="{page?}", methods=["GET"], auth_level=func.AuthLevel.ANONYMOUS)
async def console_page(req: func.HttpRequest) -> func.HttpResponse:
    from shared.entrypoints.triggers.http import handle_http_request

    return await handle_http_request(req, path_prefix="/")


@app.route(route="console/{*rest}", methods=["GET"], auth_level=func.AuthLevel.ANONYMOUS)
async def console_files(req: func.HttpRequest) -> func.HttpResponse:
    from shared.entrypoints.triggers.http import handle_http_request

    return await handle_http_request(req, path_prefix="/console/")
