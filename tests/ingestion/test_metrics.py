"""The metrics of completed and pending files."""

from shared import metrics
from shared.errors import ConfigurationError
from tests.ingestion.harness import make_csv


def test_metrics_count_retried_file_and_readings_once(local_harness, read_metric):
    content = make_csv(*range(20)) + b"soon,2\n"
    local_harness.adx_client.inject_error(ConfigurationError("No table."))
    local_harness.ingest_file(content)
    local_harness.run_sweep()
    assert read_metric(metrics.FILE_COUNTER) == read_metric(metrics.READING_COUNTER) == {}

    local_harness.adx_client.clear_faults()
    local_harness.clock.advance(90)
    local_harness.run_sweep()
    local_harness.ingest_file(content)

    assert read_metric(metrics.FILE_COUNTER) == {"plant delivered": 1, "plant unchanged": 1}
    assert read_metric(metrics.READING_COUNTER) == {"plant file direct": 20}
    assert read_metric(metrics.REJECTION_COUNTER) == {"plant rows": 1}
    assert read_metric(metrics.LAG_HISTOGRAM) == {"plant file": 90}


def test_replay_records_no_lag(local_harness, read_metric):
    local_harness.ingest_file(make_csv(1), product="later")
    local_harness.apply_product("later")
    local_harness.replay_files("later")

    assert read_metric(metrics.FILE_COUNTER) == {"_unknown failed": 1, "later delivered": 1}
    assert read_metric(metrics.LAG_HISTOGRAM) == {}


def test_backlog_age_is_that_of_oldest_file(local_harness, read_metric):
    local_harness.adx_client.inject_error(ConfigurationError("No table."))
    local_harness.ingest_file(make_csv(1), "a.csv")
    local_harness.clock.advance(599)
    local_harness.ingest_file(make_csv(1), "b.csv")

    local_harness.app.create_ingestion_metrics().record_backlog_age()

    assert read_metric(metrics.WAITING_AGE_HISTOGRAM) == {"plant file": 600}


def test_unknown_product_directories_share_one_series(local_harness, read_metric):
    for index in range(30):
        local_harness.file_store.write(f"in/unknown-{index}/a.csv", make_csv(1))

    local_harness.app.create_ingestion_metrics().record_backlog_age()
    local_harness.run_sweep()

    assert read_metric(metrics.WAITING_AGE_HISTOGRAM).keys() == {"_unknown file"}
    assert read_metric(metrics.FILE_COUNTER) == {"_unknown failed": 30}
