"""The CSV file of rejections, and the sample of them in a receipt."""

import csv
import io

from shared.ingestion.rejection_report import write_rejections_csv
from shared.mapping.rejections import ReadingRejection
from tests.ingestion.harness import make_csv


def read_csv_rows(harness, path):
    return list(csv.reader(io.StringIO(harness.read_file(path).decode("utf-8-sig"), newline="")))


def test_csv_has_all_rejections_and_receipt_has_sample(ingestion_harness):
    properties = [{"from": "flow", "type": "double"}]
    ingestion_harness.apply_product(
        updateDigitalTwins="latest", createTwins=False, maxRejectedShare=1, mapping={"properties": properties}
    )

    receipt = ingestion_harness.ingest_file(make_csv(1, *["off"] * 150))

    header, *rejected_rows = read_csv_rows(ingestion_harness, f"failed/plant/{receipt.id}/a.csv.rejected.csv")
    assert header == ["line", "column", "value", "reason"]
    assert [int(row[0]) for row in rejected_rows] == [*range(3, 153), 2]
    assert (receipt.status, receipt.rejected_cells, receipt.rejected_readings) == ("delivered", 150, 1)
    assert len(receipt.rejections) == 20
    assert ingestion_harness.list_paths("work") == ingestion_harness.replay_files() == []


def test_csv_escapes_spreadsheet_formulas(local_harness):
    values = ["=1+1", " @SUM(A1)", "-2+3", "+1", "a;=1", "a\n=1", "2024-01-10", "m³"]
    write_rejections_csv(
        local_harness.file_store, "failed/x.csv", [ReadingRejection(1, "=c", value, "no") for value in values]
    )

    expected_values = ["'=1+1", "' @SUM(A1)", "'-2+3", "'+1", "a;'=1", "a\n'=1", "2024-01-10", "m³"]
    assert read_csv_rows(local_harness, "failed/x.csv")[1:] == [["1", "'=c", value, "no"] for value in expected_values]


def test_csv_spanning_several_blocks_is_complete(ingestion_harness):
    write_rejections_csv(
        ingestion_harness.file_store,
        "failed/x.csv",
        (ReadingRejection(line, "c", "é" * 1000, "no") for line in range(2500)),
    )

    assert [row[0] for row in read_csv_rows(ingestion_harness, "failed/x.csv")[1:]] == [
        str(line) for line in range(2500)
    ]
