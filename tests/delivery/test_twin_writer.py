"""Twin writes under DTDL models, with caches that persist between deliveries, and with the circuit breaker."""

import threading

import pytest

from shared.delivery import twin_session
from shared.delivery.clients import TwinRateLimiter
from shared.delivery.twin_batches import MAX_BATCH_PATCHES_PER_TWIN
from shared.errors import ConfigurationError
from tests.delivery.harness import format_timestamp
from tests.support.adt import MODEL_ID
from tests.support.dtdl import make_component, make_interface, make_object_schema
from tests.support.fake_server import HttpError

MOTOR_MODEL_ID = "dtmi:test:Motor;1"
LOCATION_SCHEMA = make_object_schema(lat="double", lon="double", room=make_object_schema(floor="integer"))


@pytest.fixture(params=["azure", "embedded"])
def twin_client(request, harness, adt, tmp_path):
    """The twin client of `harness`, with a model that has the two components m1 and m2."""
    adt.models.clear()
    if request.param == "embedded":
        client = harness.use_embedded_twins(tmp_path)
    else:
        client = harness.clients.get_twin_client("site")
    client.add_model(make_interface(MOTOR_MODEL_ID, {"on": "boolean", "location": LOCATION_SCHEMA}))
    components = [make_component("m1", MOTOR_MODEL_ID), make_component("m2", MOTOR_MODEL_ID)]
    client.add_model(make_interface(MODEL_ID, {"tag": "string", "location": LOCATION_SCHEMA}, *components))
    return client


def run_delivery(harness, *rows):
    """Deliver `rows` with a new checkpoint, and return the reading counts by route."""
    harness.reset_checkpoint()
    assert harness.deliver_rows(rows)
    return harness.route_counts


def test_writer_creates_twin_with_components_and_coerces_values(harness, twin_client):
    route_counts = run_delivery(harness, ("p", 1, "m1.on", 1), ("p", 1, "tag", b"5.30"), ("p", 1, "tog", 1))
    assert route_counts == {"twins": 2, "rejected": 1}
    body = twin_client.get("p").body
    assert body["tag"] == "5.30"
    assert body["m2"] == {"$metadata": {}}
    assert body["m1"]["$metadata"]["on"]["sourceTime"] == format_timestamp(1)
    assert body["m1"]["on"] is True


@pytest.mark.parametrize("prefix", ["", "m1."])
def test_object_fields_preserve_siblings_and_share_source_time(harness, adx, twin_client, prefix):
    key = f"{prefix}location"
    assert run_delivery(harness, ("p", 1, f"{key}.lat", 1), ("p", 1, f"{key}.lon", 2)) == {"twins": 2}
    assert run_delivery(harness, ("p", 3, f"{key}.room.floor", 3), ("p", 4, f"{key}.lat", 4)) == {"twins": 2}
    assert run_delivery(harness, ("p", 2, f"{key}.lon", "9")) == {"late": 1}
    body = twin_client.get("p").body["m1"] if prefix else twin_client.get("p").body
    assert body["location"] == {"lat": 4, "lon": 2, "room": {"floor": 3}}
    assert body["$metadata"]["location"]["sourceTime"] == format_timestamp(4)
    assert [(row.key, row.value) for row in adx.get_rows()] == [(f"{key}.lon", "9")]


def test_field_is_patched_when_sibling_set_same_time(harness, adt):
    adt.add_model(MODEL_ID, {"location": LOCATION_SCHEMA})
    run_delivery(harness, ("p", 1, "location.lat", 1), ("p", 2, "location.lon", 2))
    run_delivery(harness, ("p", 2, "location.lat", 1))
    assert adt.count_requests("PATCH") == 3


def test_embedded_twin_gains_components_of_model_added_later(harness, tmp_path):
    twin_client = harness.use_embedded_twins(tmp_path)
    assert run_delivery(harness, ("p", 1, "any", 1)) == {"twins": 1}
    component = make_component("m1", make_interface(MOTOR_MODEL_ID, {"on": "boolean"}))
    twin_client.add_model(make_interface(MODEL_ID, {}, component))
    assert run_delivery(harness, ("p", 2, "any", 1), ("p", 2, "m1.on", 0)) == {"twins": 1, "rejected": 1}
    assert twin_client.get("p").body["m1"] == {"on": False, "$metadata": {"on": {"sourceTime": format_timestamp(2)}}}


def test_twin_model_takes_precedence_over_product_model(harness, adt):
    adt.models.clear()
    adt.add_model(MOTOR_MODEL_ID, {"a": "string"})
    adt.add_twin("p", MOTOR_MODEL_ID)
    run_delivery(harness, ("p", 1, "a", 1))
    assert adt.get_properties("p") == {"a": "1"}


def test_later_deliveries_reuse_snapshots_and_threads(harness, adt):
    barrier = threading.Barrier(10, timeout=30)
    initial_threads = set(threading.enumerate())
    harness.rate_limiter = TwinRateLimiter(harness.clock)
    adt.on_request = lambda request: request.method == "PATCH" and barrier.wait()
    for second in range(5):
        rows = [(f"p{twin_index}", second, "a", 1) for twin_index in range(10)]
        assert run_delivery(harness, *rows) == {"twins": 10}
    assert adt.count_requests("GET") == 10 + 1
    assert adt.count_requests("PATCH") == 50
    new_threads = set(threading.enumerate()) - initial_threads
    assert 9 <= sum(thread.name.startswith("twins") for thread in new_threads) < 20


def test_writer_rereads_twins_evicted_from_cache(harness, adt, monkeypatch):
    monkeypatch.setattr(twin_session, "MAX_TWIN_CACHE_BYTES", 1000)
    for second in range(2):
        run_delivery(harness, *((f"p{twin_index}", second, "a", 1) for twin_index in range(5)))
    assert adt.count_requests("GET") - adt.model_read_count == 5 + 3


def test_stale_snapshot_does_not_overwrite_newer_value(harness, adt):
    run_delivery(harness, ("p", 1, "a", 1))
    adt.set_property("p", "a", 9, format_timestamp(9))
    assert run_delivery(harness, ("p", 2, "a", 2)) == {"late": 1}
    assert adt.get_properties("p") == {"a": 9}
    assert harness.clock.sleep_durations == []


@pytest.mark.parametrize("second", [4, 5])
def test_unverified_snapshot_does_not_skip_write(harness, adt, second):
    run_delivery(harness, ("p", 5, "a", 1))
    del adt.twins["p"]
    assert run_delivery(harness, ("p", second, "a", 1)) == {"twins": 1}
    assert adt.get_properties("p") == {"a": 1}


def test_previous_model_of_twin_does_not_reject_reading(harness, adt):
    run_delivery(harness, ("p", 1, "a", 1))
    adt.add_model(MOTOR_MODEL_ID, {"on": "boolean"})
    adt.add_twin("p", MOTOR_MODEL_ID)
    assert run_delivery(harness, ("p", 2, "on", 1)) == {"twins": 1}


@pytest.mark.parametrize(("key", "model_age_seconds"), [("new", 6), ("a", 2)])
def test_replaced_model_is_refetched_before_rejecting_reading(harness, adt, key, model_age_seconds):
    run_delivery(harness, ("p", 1, "a", 1))
    adt.add_model(MODEL_ID, {key: "string"})
    adt.add_twin("p")
    harness.clock.advance(model_age_seconds)
    assert run_delivery(harness, ("p", 2, key, 2)) == {"twins": 1}


def test_deleted_model_raises_configuration_error(harness, adt):
    run_delivery(harness, ("p", 1, "a", 1))
    adt.models.clear()
    harness.clock.advance(2)
    with pytest.raises(ConfigurationError, match=MODEL_ID):
        run_delivery(harness, ("p", 2, "a", 2))


def test_deleted_previous_model_does_not_block_delivery(harness, adt):
    run_delivery(harness, ("p", 1, "a", 1))
    adt.models.clear()
    adt.add_model(MOTOR_MODEL_ID, {"a": "double"})
    adt.add_twin("p", MOTOR_MODEL_ID)
    harness.clock.advance(301)
    assert run_delivery(harness, ("p", 2, "a", 2)) == {"twins": 1}


def test_missing_twin_model_blocks_file_but_not_messages(harness, adt):
    adt.add_twin("motor", MOTOR_MODEL_ID)
    rows = [("motor", 1, "a", 1), ("p", 1, "a", 1), ("motor", 2, "a", 2)]
    with pytest.raises(ConfigurationError, match=MOTOR_MODEL_ID):
        harness.deliver_rows(rows)
    assert harness.deliver_rows(rows, type="IOT_HUB")
    assert harness.route_counts == {"twins": 1, "rejected": 2}
    assert adt.get_properties("p") == {"a": 1}
    assert all(f"has no model {MOTOR_MODEL_ID}" in reason for reason in harness.rejection_reasons)


def test_missing_product_model_blocks_messages(harness, adt):
    adt.models.clear()
    with pytest.raises(ConfigurationError, match=MODEL_ID):
        harness.deliver_rows([("p", 1, "a", 1)], type="IOT_HUB")


@pytest.mark.parametrize("error_code", ["ModelDecommissioned", "TwinLimitReached"])
def test_failed_twin_creation_does_not_block_other_devices(harness, adt, error_code):
    adt.add_twin("p")
    adt.inject_error(400, error_code, method="PUT", times=None)
    assert harness.deliver_rows([("new", 1, "a", 1), ("new", 2, "a", 2), ("p", 1, "a", 1)], type="IOT_HUB")
    assert harness.route_counts == {"twins": 1, "rejected": 2}
    assert adt.count_requests("PUT") == 1
    assert error_code in harness.rejection_reasons[0]


def test_circuit_breaker_limits_requests_when_every_patch_fails(harness, adt, monkeypatch):
    monkeypatch.setattr(twin_session, "MAX_CONSECUTIVE_REJECTIONS", 16)
    adt.add_twin("p")
    # A stored property that the model lacks makes the service reject every patch.
    adt.set_property("p", "obsolete", 1, format_timestamp(0))
    rows = [("p", second, key, 1) for second in range(150) for key in "abcdefgh"]
    assert run_delivery(harness, *rows) == {"rejected": 1200}
    assert adt.count_requests("PATCH") < 30
    assert len(set(harness.rejection_reasons)) == 1


def test_circuit_breaker_closes_when_patch_succeeds(harness, adt, monkeypatch):
    handle_request = adt.handle_request

    def reject_negative_value(request):
        if b'"value": -1' in request.body:
            raise HttpError(400, "ValidationFailed", "The value is invalid.")
        return handle_request(request)

    adt.handle_request = reject_negative_value
    monkeypatch.setattr(twin_session, "MAX_CONSECUTIVE_REJECTIONS", 3)
    invalid_count = MAX_BATCH_PATCHES_PER_TWIN
    rows = [("p", second, "a", -1 if second < invalid_count else second) for second in range(invalid_count + 5)]
    assert run_delivery(harness, *rows) == {"twins": 5, "rejected": invalid_count}
