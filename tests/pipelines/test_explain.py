import msgspec

from tests.pipelines.harness import MATCH_BY_ID, MATCH_BY_SITE, MATCH_PAST_NEAREST, make_enrich_stage

RECORD_TIME = "2024-01-01T00:00:00Z"


def test_explain_reports_condition_value_and_cause_of_miss(harness):
    harness.apply_dataset({"id": "Old", "site": "x", "at": RECORD_TIME}, timestamp=".at", ttl="1h")
    harness.clock.advance(3601)
    harness.load_records({"id": "Oven", "site": "x", "at": RECORD_TIME})
    harness.apply_pipeline(
        make_enrich_stage(MATCH_BY_SITE, MATCH_PAST_NEAREST | {"tolerance": "1d"}, MATCH_BY_ID),
        destination={"type": "eventHub", "hub": "out"},
    )
    overrides = [{}, {"id": "oven"}, {"id": "Old"}, {"site": "y"}, {"id": None}, {"at": "2025-01-01T00:00:00Z"}]
    payloads = [{"id": "Oven", "site": "x", "at": RECORD_TIME} | override for override in overrides]

    result = harness.run_pipeline(*payloads, explain=True)

    findings = [finding for explanation in result.explanations for finding in explanation.findings]
    assert [(finding.outcome, finding.cause, finding.condition, finding.value) for finding in findings] == [
        ("matched", None, None, None),
        ("unmatched", "case", 2, '"oven"'),
        ("unmatched", "expired", None, None),
        ("unmatched", "unknown", 0, '"y"'),
        ("unmatched", "missing", 2, "null"),
        ("unmatched", "time", 1, '"2025-01-01T00:00:00Z"'),
    ]
    assert 'but one has "Oven"' in result.explanations[1].sentences[0]
    assert not harness.event_hub_producer.sent_events


def test_explain_reports_outcome_of_each_stage(harness):
    harness.apply_dataset({"id": "a"})
    harness.apply_pipeline(
        {"type": "filter", "expression": ".payload != 0"}, make_enrich_stage(MATCH_BY_ID, onNoMatch="reject")
    )

    explanations = harness.run_pipeline(b"{", 0, [{"id": "a"}, {"id": "b"}], explain=True).explanations

    actual = [
        (explanation.outcome, [finding.outcome for finding in explanation.findings]) for explanation in explanations
    ]
    assert actual == [
        ("rejected", ["rejected"]),
        ("dropped", ["dropped"]),
        ("rejected", ["passed", "matched", "unmatched", "rejected"]),
    ]
    assert msgspec.to_builtins(explanations[2])["findings"][2]["element"] == 1
    assert 'Element 1: No record of Dataset "ref" matches .payload.id "b"' in explanations[2].sentences[3]
