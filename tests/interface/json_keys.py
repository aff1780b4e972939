"""The keys that the API and the command line derive from Python attribute names."""

import json
from tempfile import TemporaryDirectory

from fastapi.testclient import TestClient
from msgspec import inspect

from shared.application import Application
from shared.config.loader import validate_document_data
from shared.entrypoints.api import create_api
from shared.entrypoints.cli.output import format_message_counts
from shared.ingestion.stores import Receipt
from shared.mapping.preview import FilePreview, ReadingPlot
from shared.operations.report import StatusReport
from shared.pipelines.models import MessageCounts, MessageExplanation
from shared.settings import Settings

ENCODED_TYPES = {
    "counts": MessageCounts,
    "explanation": MessageExplanation,
    "plot": ReadingPlot,
    "preview": FilePreview,
    "receipt": Receipt,
    "status": StatusReport,
}
DOCUMENTS = [
    {"kind": "Dataset", "name": "assets", "keys": {"asset": {"path": ".id", "primaryKey": True}}},
    {
        "kind": "Product",
        "name": "devices",
        "type": "IOT_HUB",
        "digitalTwins": "test",
        "mapping": {"modelId": "dtmi:example:Pump;1"},
    },
]


def describe_json_keys():
    types = {name: describe_type(inspect.type_info(encoded_type)) for name, encoded_type in ENCODED_TYPES.items()}
    receipt = Receipt(id="id", product="plant", name="a.csv", status="waiting", arrived="")
    types["receipt"] = {key: types["receipt"][key] for key in receipt.to_public_json()}
    return {
        "types": types,
        "responses": describe_responses(),
        "countsSummary": format_message_counts(MessageCounts(matched=1, unmatched=2, dropped=3, rejected=4)),
    }


def describe_type(node):
    """Describe the JSON of the `msgspec.inspect` type `node`, without any Python class or attribute name."""
    match node:
        case inspect.StructType(array_like=False):
            return {field.encode_name: describe_type(field.type) for field in node.fields}
        case inspect.UnionType():
            return {"anyOf": [describe_type(member) for member in node.types]}
        case inspect.CollectionType():
            return [describe_type(node.item_type)]
        case inspect.LiteralType():
            return " | ".join(sorted(map(json.dumps, node.values)))
    return type(node).__name__.removesuffix("Type").lower()


def describe_responses():
    """Call the routes that build a body with `asdict` or `vars`, which ignore `field(name=...)`."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as home_directory:
        app = Application(Settings({"TWINMAPPER_HOME": home_directory}))
        app.catalog.apply([validate_document_data(document, "snapshot") for document in DOCUMENTS])
        client = TestClient(create_api(app), "http://127.0.0.1")

        def post_json(path, content=b""):
            return client.post(f"/api/manage/{path}", content=content).raise_for_status().json()

        suggestion = post_json("suggest?name=a.csv", b"time,flow\n2024-01-10 09:00,1\n")
        load_report = post_json("datasets/assets/records?name=a.jsonl", b'{"id": "a"}\n{"site": "b"}\n')
        replay_report = post_json("replay/devices")
        app.flush_activity()
    return {
        "suggest": sorted(suggestion),
        "suggest.questions": sorted(suggestion["questions"][0]),
        "load": sorted(load_report),
        "load.rejections": sorted(load_report["rejections"][0]),
        "replay": sorted(replay_report),
        "replay.letters": sorted(replay_report["letters"]),
    }
