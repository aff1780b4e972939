"""Tests of the `serve` command and its inbox watcher."""

import re
import signal
import subprocess

import requests

from shared.application import Application
from shared.services.watcher import MIN_UNCHANGED_SECONDS, InboxWatcher
from shared.settings import Settings
from tests.entrypoints.cli.harness import EXECUTABLE
from tests.entrypoints.equipment import ENRICHED_OVEN_MESSAGE, OVEN_MESSAGE, apply_document
from tests.ingestion.harness import make_csv, make_product
from tests.support.clock import FakeClock


def test_serve_responds_on_loopback_until_interrupted(equipment_app, run_cli):
    with subprocess.Popen([EXECUTABLE, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            base_url, port = re.search(r"(http://127\.0\.0\.1:(\d+))", server.stderr.readline()).groups()
            url = f"{base_url}/api/messages/erp-context"
            response = requests.post(url, OVEN_MESSAGE, timeout=60)
            chunked_response = requests.post(url, iter([OVEN_MESSAGE]), timeout=60)
            port_conflict_result = run_cli(f"serve --port {port}")
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()

    assert (response.content, server.returncode) == (ENRICHED_OVEN_MESSAGE, 0)
    assert chunked_response.request.headers["Transfer-Encoding"] == "chunked"
    assert chunked_response.content == ENRICHED_OVEN_MESSAGE
    assert port_conflict_result.exit_code == 1
    assert "Set --port" in port_conflict_result.stderr


def test_watcher_ingests_file_only_after_it_stops_changing(tmp_path):
    app = Application(Settings({"TWINMAPPER_HOME": str(tmp_path)}), FakeClock())
    apply_document(app, **make_product())
    watcher = InboxWatcher(app)
    inbox_directory = tmp_path / "in/plant"
    inbox_directory.mkdir(parents=True)

    def advance_clock_and_poll():
        app.clock.advance(MIN_UNCHANGED_SECONDS)
        return [(receipt.name, receipt.status, receipt.rows) for receipt in watcher.poll_inbox()]

    (inbox_directory / "complete.csv").write_bytes(make_csv(1))
    (inbox_directory / "next.csv.part").write_bytes(make_csv(1))
    (inbox_directory / "growing.csv").write_bytes(make_csv(1))
    assert advance_clock_and_poll() == []
    (inbox_directory / "growing.csv").write_bytes(make_csv(1, 2))
    assert advance_clock_and_poll() == [("complete.csv", "delivered", 1)]
    assert advance_clock_and_poll() == [("growing.csv", "delivered", 2)]
    assert advance_clock_and_poll() == []
