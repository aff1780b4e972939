"""A function app that only parses and echoes messages, with the same JSON library as Twin Mapper."""

import os
import typing
from pathlib import Path

import azure.functions as func
from msgspec.json import decode, encode

app = func.FunctionApp()
HUB_PATH = Path(os.environ["TWINMAPPER_HOME"], "hubs", "enriched.jsonl")
HUB_PATH.parent.mkdir(exist_ok=True)


@app.route(route="api/messages/{*rest}")
async def send_messages(req: func.HttpRequest) -> func.HttpResponse:
    body = req.get_body()
    if req.url.endswith("/batch"):
        response_body = {"results": [{"payload": decode(line)} for line in body.splitlines()]}
    else:
        response_body = decode(body)
    return func.HttpResponse(encode(response_body), mimetype="application/json")


@app.event_hub_message_trigger(
    arg_name="events",
    event_hub_name="messages",
    connection="EVENTHUB",
    cardinality=func.Cardinality.MANY,
    data_type=func.DataType.BINARY,
)
def receive_events(events: typing.List[func.EventHubEvent]) -> None:  # noqa: UP006
    with HUB_PATH.open("ab") as hub_file:
        hub_file.write(b"".join([encode(decode(event.get_body())) + b"\n" for event in events]))
