"""Input validation, and the filter and transform stages."""

import pytest

from shared.pipelines.models import MAX_MESSAGE_BYTES, MAX_MESSAGE_DEPTH, MessageCounts
from tests.pipelines.harness import MATCH_BY_ID, make_enrich_stage


def make_nested_payload(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def make_filter_stage(expression):
    return {"type": "filter", "expression": expression}


def make_transform_stage(expression):
    return {"type": "transform", "expression": expression}


INVALID_PAYLOAD_CASES = {
    "truncated": (b'{"id":', "not JSON"),
    "two values": (b"{} {}", "not JSON"),
    "NaN": (b'{"x":NaN}', "not JSON"),
    "newline in string": (b'{"x":"a\nb"}', "not JSON"),
    "blank": (b" ", "empty"),
    "Latin-1": (b'{"x":"\xe9"}', "not UTF-8: byte 6 is 0xe9"),
    "over depth limit": (make_nested_payload(MAX_MESSAGE_DEPTH + 1), "100 levels"),
    "over recursion limit": (b"[" * 100_000 + b"]" * 100_000, "100 levels"),
    "over size limit": (b'"%b"' % (b"x" * MAX_MESSAGE_BYTES), "limit is 16,000,000"),
}


@pytest.mark.parametrize("stages", [[], [make_enrich_stage(MATCH_BY_ID)], [make_filter_stage("true")]])
def test_validation_rejects_only_invalid_messages(harness, stages):
    harness.apply_dataset()
    harness.apply_pipeline(*stages)

    result = harness.run_pipeline(b"{}", *(payload for payload, _ in INVALID_PAYLOAD_CASES.values()), '"é"'.encode())

    assert result.to_json_lines() == '{}\n"é"\n'.encode()
    for (_, expected), actual in zip(INVALID_PAYLOAD_CASES.values(), result.rejections.values(), strict=True):
        assert expected in actual


def test_depth_check_counts_only_nested_structural_brackets(harness):
    harness.apply_pipeline()
    brackets_in_strings = ['\\"' + "[" * 500, "\\", "{" * 500]

    result = harness.run_pipeline(make_nested_payload(MAX_MESSAGE_DEPTH), brackets_in_strings, [[{}]] * 500)

    assert result.counts == MessageCounts(matched=3)


def test_empty_batch_produces_no_output(harness):
    harness.apply_pipeline()

    assert harness.run_pipeline().to_json_lines() == b""


def test_stages_call_jq_once_each_and_preserve_digits(harness):
    harness.apply_pipeline(make_filter_stage(".payload.t > 100"), make_transform_stage(".payload.f = .payload.t * 2"))

    result = harness.run_pipeline(b'{"t":120,"n":9007199254740993,"p":5.30}', {"t": 5}, [1])

    assert result.payloads == [b'{"t":120,"n":9007199254740993,"p":5.30,"f":240}', None, None]
    assert result.counts == MessageCounts(matched=1, dropped=1, rejected=1)
    assert result.rejections[2].startswith("Stage 1 (filter): The jq expression failed")
    assert harness.jq_calls == ["run", "run"]


def test_stages_evaluate_simple_paths_without_jq(harness):
    harness.apply_pipeline(make_filter_stage(".payload.ok"), make_transform_stage(".payload.inner[0]"))

    assert harness.get_outputs({"ok": 0, "inner": [{"payload": 1}]}, {"ok": False}, {}, 5) == [1, None, None, None]
    assert not harness.jq_calls


def test_transform_passes_properties_to_next_stage(harness):
    harness.apply_pipeline(
        make_transform_stage("select(.payload > 1) | .userProperties.n = .payload"),
        make_transform_stage(".payload = .userProperties"),
    )

    assert harness.get_outputs(1, 2) == [None, {"n": 2}]


@pytest.mark.parametrize(
    ("expression", "expected_reason"),
    [
        (".payload | {a}", "must return a message"),
        (".temperature = 1", "temperature"),
        ("., .", "returns 2 messages"),
        (".payload = reduce range(101) as $n (1; [.])", "100 levels"),
    ],
)
def test_transform_rejects_output_other_than_one_valid_message(harness, expression, expected_reason):
    harness.apply_pipeline(make_transform_stage(expression))

    assert expected_reason in harness.run_pipeline({"a": 1}).rejections[0]
