import pytest

from shared import metrics
from shared.application import Application
from shared.common.batching import MessageBatch
from shared.common.time import NO_DEADLINE
from shared.services.messages import receive_event_batch
from shared.settings import Settings
from tests.entrypoints.equipment import OVEN_MESSAGE, apply_document, install_equipment_example

UNKNOWN_ASSET_MESSAGE = b'{"assetid": "nobody"}'


@pytest.fixture
def app(tmp_path):
    return install_equipment_example(Application(Settings({"TWINMAPPER_HOME": str(tmp_path)})))


@pytest.mark.parametrize(
    ("on_no_match", "expected_counts"),
    [("keep", {"passed": 3}), ("drop", {"passed": 2, "dropped": 1}), ("reject", {"passed": 2, "rejected": 1})],
)
def test_lookup_counter_counts_miss_regardless_of_on_no_match(app, read_metric, on_no_match, expected_counts):
    condition = {"type": "keyMatch", "inputPath": ".payload.assetid", "key": "equipment name"}
    stage = {"type": "enrich", "dataset": "equipment", "outputPath": ".payload.erp", "conditions": [condition]}
    apply_document(app, kind="Pipeline", name="p", stages=[stage | {"onNoMatch": on_no_match}])

    for explain in (False, True):
        app.get_pipeline_runner().run(
            "p", MessageBatch([OVEN_MESSAGE, UNKNOWN_ASSET_MESSAGE, OVEN_MESSAGE]), explain=explain
        )

    assert read_metric(metrics.LOOKUP_COUNTER) == {"equipment matched": 2, "equipment unmatched": 1}
    assert read_metric(metrics.MESSAGE_COUNTER) == {
        f"p Pipeline {outcome}": count for outcome, count in expected_counts.items()
    }


def test_metrics_exclude_skipped_messages_and_duplicate_dead_letters(app, read_metric):
    source = {"type": "eventHub", "match": '.payload.assetid == "Oven"'}
    apply_document(app, kind="Pipeline", name="ovens", source=source, destination={"type": "eventHub", "hub": "out"})

    for _ in range(2):
        receive_event_batch(app, MessageBatch([OVEN_MESSAGE, UNKNOWN_ASSET_MESSAGE]), NO_DEADLINE)

    actual = {key: count for key, count in read_metric(metrics.MESSAGE_COUNTER).items() if key.startswith("ovens")}
    assert actual == {"ovens Pipeline passed": 2}
    assert read_metric(metrics.DEAD_LETTER_COUNTER) == {"_unmatched": 1}
