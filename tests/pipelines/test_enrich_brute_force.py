"""Differential test of the enrich stage against a nested-loop join, on random data and configurations."""

from random import Random

import pytest

from tests.pipelines.harness import MATCH_BY_ID, MATCH_BY_SITE, make_enrich_stage

START_EPOCH_SECONDS = 1_700_000_000
UNLIMITED_TOLERANCE_SECONDS = 99


def deduplicate_records(loaded_records, has_history):
    """Return the records that a dataset retains of `loaded_records`, in the order of their last write."""
    record_by_identity = {}
    for record in loaded_records:
        identity = (record["id"], record["at"] if has_history else None)
        record_by_identity.pop(identity, None)
        record_by_identity[identity] = record
    return list(record_by_identity.values())


def find_matches(item, records, key_names, direction, tolerance_seconds):
    if not direction:
        # Without a time condition, only the latest version of each record can match.
        records = [
            record
            for record in records
            if not any(other["id"] == record["id"] and other["at"] > record["at"] for other in records)
        ]
    key_matches = [record for record in records if all(record[name] == item.get(name) for name in key_names)]
    if not direction:
        return key_matches
    sign = 1 if direction == "pastNearest" else -1
    distances = [(sign * (item["at"] - record["at"]), record) for record in reversed(key_matches)]
    max_distance = tolerance_seconds or UNLIMITED_TOLERANCE_SECONDS
    candidates = [(distance, record) for distance, record in distances if 0 <= distance <= max_distance]
    return [min(candidates, key=lambda candidate: candidate[0])[1]] if candidates else []


def enrich_item(item, matches, key_names, stage):
    """Return the output objects for `item`, which is a payload or one of its elements."""
    if not matches and stage["onNoMatch"] == "drop":
        return []
    if stage["outputPath"] == ".payload":
        return [{name: record[name] for name in record if name not in key_names} | item for record in matches] or [item]
    if stage["alwaysArray"] or len(matches) > 1:
        return [item | {"ref": matches}]
    return [item | {"ref": matches[0]} if matches else item]


@pytest.mark.parametrize("seed", range(60))
def test_enrich_matches_brute_force_join(harness, seed):
    random = Random(seed)

    def make_record():
        return {
            "id": random.choice("abcdA"),
            "site": random.choice("xyz"),
            "at": START_EPOCH_SECONDS + random.randrange(12),
        }

    def make_item():
        return {name: value for name, value in make_record().items() if name == "at" or random.random() < 0.9}

    has_history = random.choice([True, False])
    loaded_records = [make_record() | {"n": index} for index in range(random.randrange(1, 30))]
    conditions = random.sample([MATCH_BY_ID, MATCH_BY_SITE], random.choice([0, 1, 1, 2]))
    key_names = [condition["key"] for condition in conditions]
    direction = random.choice([None, "pastNearest", "futureNearest"])
    tolerance_seconds = random.choice([None, 1, 3])
    if direction:
        tolerance = f"{tolerance_seconds}s" if tolerance_seconds else None
        time_condition = {"type": direction, "inputPath": ".payload.at", "tolerance": tolerance}
        conditions.insert(random.randint(0, len(conditions)), time_condition)
    options = {
        "alwaysArray": random.choice([True, False]),
        "limit": random.choice([None, 1, 2]),
        "onNoMatch": random.choice(["keep", "drop"]),
    }
    stage = make_enrich_stage(*conditions, output_path=random.choice([".payload", ".payload.ref"]), **options)
    harness.apply_dataset(*loaded_records[:10], timestamp=".at", history=has_history)
    harness.load_records(*loaded_records[10:])
    harness.apply_pipeline(stage)
    payloads = [random.choice([make_item(), [make_item() for _ in range(random.randint(1, 3))]]) for _ in range(40)]

    records = deduplicate_records(loaded_records, has_history)
    expected = []
    for payload in payloads:
        outputs = []
        matches = []
        for item in payload if isinstance(payload, list) else [payload]:
            matches = find_matches(item, records, key_names, direction, tolerance_seconds)[: stage["limit"]]
            outputs += enrich_item(item, matches, key_names, stage)
        is_wrapped_in_array = matches and stage["alwaysArray"] and stage["outputPath"] == ".payload"
        is_single_object = len(outputs) == 1 and isinstance(payload, dict) and not is_wrapped_in_array
        expected.append(outputs[0] if is_single_object else outputs or None)

    assert harness.get_outputs(*payloads) == expected
    assert harness.run_pipeline(*payloads, explain=True).payloads == harness.run_pipeline(*payloads).payloads
