"""End-to-end tests of the `pull` command and the source timer, against cosmosdb-server."""

import json
import logging
import signal
import subprocess
import sys
import threading
from pathlib import Path

from shared.application import Application
from shared.settings import Settings
from tests.sources.harness import DATASET_DESTINATION, cosmos_proxy, format_minute, source_harness
from tests.support.worker import REPOSITORY_ROOT, FunctionsWorker

__all__ = ["cosmos_proxy", "source_harness"]

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/erp"
SMALL_PAGE_CLI_SCRIPT = """
from shared.entrypoints.cli import main
from shared.sources import reader
reader.SOURCE_PAGE_SIZE = 2
main()
"""


def parse_ids(json_lines):
    return [json.loads(line)["id"] for line in json_lines.splitlines()]


def test_erp_example_enriches_messages_without_exposing_key(source_harness, run_cli, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    cosmos = source_harness.cosmos
    assets = map(json.loads, (EXAMPLE_DIRECTORY / "assets.jsonl").read_text().splitlines())
    source_harness.upsert_items(**{asset["id"]: asset for asset in assets})
    documents_yaml = (
        (EXAMPLE_DIRECTORY / "erp.yaml")
        .read_text()
        .replace("https://erp.example:443/", cosmos.endpoint)
        .replace("bm90IGEgcmVhbCBrZXk=", cosmos.key)
        .replace("base: erp", f"base: {cosmos.database}")
    )
    Path("erp.yaml").write_text(documents_yaml)

    apply_result = run_cli("apply erp.yaml")
    get_result = run_cli("get")
    Path("erp.yaml").write_text(get_result.stdout)
    reapply_result = run_cli("apply erp.yaml")
    pull_result = run_cli(f"pull erp-assets --at {format_minute(10)}")
    enrich_result = run_cli(f"enrich asset-context {EXAMPLE_DIRECTORY / 'telemetry.jsonl'}")

    assert reapply_result.stderr.count("unchanged") == 3
    assert (pull_result.exit_code, pull_result.stdout) == (0, "")
    assert "2 documents read: 2 delivered" in pull_result.stderr
    assert [json.loads(line)["asset"] for line in enrich_result.stdout.splitlines()] == [
        {"site": "Ghent", "installed": "2021-03-25T11:05:34.0000000Z"},
        {"site": "Liège", "installed": "2021-03-25T12:04:43.0000000Z"},
    ]
    results = [apply_result, get_result, reapply_result, pull_result, run_cli("get --json")]
    assert cosmos.key not in repr(results) + caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and cosmos.key.encode() in path.read_bytes()]


def test_pull_exit_code_reflects_result(source_harness, run_cli):
    source_harness.upsert_items(good=format_minute(1), bad={"t": format_minute(1), "installed": "soon"})
    source_harness.apply_pipeline(dateFields="installed")
    source_harness.apply_pipeline("no-database", database="absent")

    partial_result = run_cli(f"pull p --at {format_minute(5)}")
    future_result = run_cli("pull p --at 2999-01-01")
    no_database_result = run_cli("pull no-database")

    assert (partial_result.exit_code, parse_ids(partial_result.stdout)) == (3, ["good"])
    assert 'bad: source.dateFields: "soon"' in partial_result.stderr
    assert future_result.exit_code == 1
    assert "future" in future_result.stderr
    assert no_database_result.exit_code == 1
    assert 'no database "absent"' in no_database_result.stderr
    assert run_cli("pull p --at soon").exit_code == 2


def test_pull_resumes_without_loss_after_sigkill(source_harness, cosmos_proxy, run_cli):
    source_harness.upsert_items(**{item_id: format_minute(1) for item_id in "abcde"})
    source_harness.apply_pipeline(endpoint=cosmos_proxy.url)
    process_started = threading.Event()

    def kill_process_on_second_page(request):
        if request.headers.get("x-ms-continuation") and process_started.wait():
            process.kill()

    cosmos_proxy.on_request = kill_process_on_second_page
    command = [sys.executable, "-c", SMALL_PAGE_CLI_SCRIPT, "pull", "p", "--at", format_minute(5)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process_started.set()
        first_page_ids = parse_ids(process.stdout.read())

    assert (process.returncode, len(first_page_ids)) == (-signal.SIGKILL, 2)
    assert source_harness.get_watermark() == "1970-01-01T00:00:00Z"
    remaining_ids = parse_ids(run_cli(f"pull p --at {format_minute(10)}").stdout)
    assert sorted(first_page_ids + remaining_ids) == list("abcde")


def test_source_timer_runs_due_sources_in_worker(source_harness, azurite, cosmos, capfd):
    settings = azurite.settings | cosmos.settings
    settings |= {"SECRETS_KEY": "only for this very test", "COSMOS_SOURCES": cosmos.endpoint}
    source_harness.app = Application(Settings(settings, is_hosted=True))
    source_harness.upsert_items(a=format_minute(1), b=format_minute(2))
    source_harness.apply_pipeline("p", DATASET_DESTINATION, schedule="0 0 1 1 *")
    source_harness.apply_pipeline("misconfigured", DATASET_DESTINATION, whereFormat="spaced")

    with FunctionsWorker(settings) as worker:
        worker.invoke_timer_trigger("pull_sources")
        worker.invoke_timer_trigger("pull_sources")

    log_text = capfd.readouterr().err
    assert set(source_harness.get_records()) == {"a", "b"}
    assert log_text.count("Source 'p' is done: 2 documents") == log_text.count("Source 'p'") == 1
    assert log_text.count("Source 'misconfigured' is failed") == 2
    assert "whereFormat" in log_text
    assert format_minute(1) not in log_text
    assert cosmos.key not in log_text
    database = cosmos.create_client().get_database_client(cosmos.database)
    for container_name in ("config", "state"):
        assert cosmos.key not in json.dumps(list(database.get_container_client(container_name).read_all_items()))
