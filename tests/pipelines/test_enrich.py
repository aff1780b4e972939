import pytest

from shared.datasets.index import BatchTooLargeError
from shared.pipelines import enrich
from shared.pipelines.models import MessageCounts
from tests.pipelines.harness import MATCH_BY_ID, MATCH_BY_SITE, MATCH_PAST_NEAREST, make_batch, make_enrich_stage

RECORD_A = {"id": "a", "site": "x"}
RECORD_B = {"id": "b", "site": "x"}


def test_enrich_merges_records_in_equipment_example(harness):
    oven = {"location": "Seattle", "installationDate": "2002-03-05T00:00:00Z", "isSpare": False}
    mixer = {"location": "Tacoma", "installationDate": "2005-11-15T00:00:00Z", "isSpare": False}
    slicer = {"location": "Seattle", "installationDate": "2021-04-25T00:00:00Z", "isSpare": True}
    harness.apply_dataset(
        [{"equipment": "Oven", **oven}, {"equipment": "Mixer", **mixer}, {"equipment": "Slicer", **slicer}],
        timestamp=".installationDate",
        ttl="12h",
        keys={"equipment name": {"path": ".equipment", "primaryKey": True}, "location": {"path": ".location"}},
    )
    condition = {"type": "keyMatch", "inputPath": ".payload.assetid", "key": "equipment name"}
    harness.apply_pipeline(make_enrich_stage(condition, output_path=".payload", alwaysArray=True))
    readings = [
        {"assetid": "Oven", "timestamp": "2023-05-25T05:15:00.000Z", "temperature": 120, "humidity": 99},
        {"assetid": "Oven", "timestamp": "2023-05-25T05:16:00.000Z", "temperature": 127, "humidity": 98},
        {"assetid": "Mixer", "timestamp": "2023-05-25T05:17:00.000Z", "temperature": 89, "humidity": 95},
        {"assetid": "Slicer", "timestamp": "2023-05-25T05:19:00.000Z", "temperature": 56, "humidity": 30},
    ]

    expected = [reading | record for reading, record in zip(readings, [oven, oven, mixer, slicer], strict=True)]
    assert harness.get_outputs(readings) == [expected]


@pytest.mark.parametrize(
    ("output_path", "payload", "expected_template"),
    [
        (".payload.r", b'{"id":"a","n":1.10}', b'{"id":"a","n":1.10,"r":R}'),
        (".payload.r", b'{"r":null,"id":"a","n":1e3}', b'{"r":R,"id":"a","n":1e3}'),
        (".payload.r", b'{"\\u0072":1,"id":"a","r":2}', b'{"r":R,"id":"a"}'),
        (".payload.id", b'{"id":"a"}', b'{"id":R}'),
        ('.payload."a\\"b"', b'{"a\\"b":0,"id":"a"}', b'{"a\\"b":R,"id":"a"}'),
        (".payload.x.y", b'{"id":"a"}', b'{"id":"a","x":{"y":R}}'),
        (".payload.x.y", b'{"x":null,"id":"a"}', b'{"x":{"y":R},"id":"a"}'),
        (".payload.x.y", b'{"x":{"y":1,"n":-0.0},"id":"a"}', b'{"x":{"y":R,"n":-0.0},"id":"a"}'),
        (".payload.x[-1].y", b'{"x":[1.0,{}],"id":"a"}', b'{"x":[1.0,{"y":R}],"id":"a"}'),
        (".payload.r", b'[{"id":"a"}, {"id":"z","n":1.50}, 7.0]', b'[{"id":"a","r":R},{"id":"z","n":1.50},7.0]'),
        (".payload", b'{"id":"a","w":0.10}', b'{"id":"a","w":0.10,"v":5.30,"big":18446744073709551617}'),
        (".payload.r", b'\xef\xbb\xbf {\r\n "id": "a",\n "n": 1.10\n}\n', b'{"id":"a","n":1.10,"r":R}'),
    ],
)
def test_enrich_sets_output_path_and_preserves_digits(harness, output_path, payload, expected_template):
    record = b'{"id":"a","v":5.30,"big":18446744073709551617,"w":2}'
    harness.apply_dataset(record)
    harness.apply_pipeline(make_enrich_stage(MATCH_BY_ID, output_path=output_path))

    assert harness.run_pipeline(payload).payloads == [expected_template.replace(b"R", record)]
    assert not harness.jq_calls


def test_enrich_without_conditions_matches_all_records(harness):
    harness.apply_dataset(RECORD_A, RECORD_B)
    harness.apply_pipeline(make_enrich_stage(), make_enrich_stage(output_path=".payload.one", limit=1))

    assert harness.get_outputs(b"{ }") == [{"ref": [RECORD_A, RECORD_B], "one": RECORD_A}]


@pytest.mark.parametrize(
    ("output_path", "payload", "expected_reason"),
    [
        (".payload.x.y", {"x": 5}, 'leads into a number, in which "y" cannot be set'),
        (".payload.x[3]", {"x": []}, "in which 3 cannot be set"),
        (".payload.x", "text", "leads into text"),
        (".payload", [{}, 5], "Element 1: Only objects can be merged"),
    ],
)
def test_enrich_rejects_payload_that_conflicts_with_output_path(harness, output_path, payload, expected_reason):
    harness.apply_dataset(RECORD_A)
    harness.apply_pipeline(make_enrich_stage(output_path=output_path))

    assert expected_reason in harness.run_pipeline(payload).rejections[0]


def test_merge_copies_payload_per_match_without_key_field(harness):
    keys = {"site": {"path": ".payload.in.site"}}
    harness.apply_dataset({"n": 1, "in": {"site": "x"}}, {"n": 2, "in": {"site": "x", "hall": 4}}, keys=keys)
    harness.apply_pipeline(make_enrich_stage(MATCH_BY_SITE, output_path=".payload"))
    merged_copies = [{"site": "x", "n": 1}, {"site": "x", "n": 2, "in": {"hall": 4}}]

    assert harness.get_outputs({"site": "x"}, [{"site": "y"}, {"site": "x"}]) == [
        merged_copies,
        [{"site": "y"}, *merged_copies],
    ]


@pytest.mark.parametrize(
    ("on_no_match", "expected_counts", "expected_outputs"),
    [
        ("keep", MessageCounts(matched=1, unmatched=3), [{"id": "z"}, [{"id": "a", "ref": RECORD_A}, {}], [{}]]),
        ("drop", MessageCounts(matched=1, unmatched=1, dropped=2), [None, [{"id": "a", "ref": RECORD_A}], None]),
        ("reject", MessageCounts(matched=1, rejected=3), [None, None, None]),
    ],
)
def test_on_no_match_keeps_drops_or_rejects(harness, on_no_match, expected_counts, expected_outputs):
    harness.apply_dataset(RECORD_A)
    harness.apply_pipeline(make_enrich_stage(MATCH_BY_ID, onNoMatch=on_no_match))
    payloads = {"id": "a"}, {"id": "z"}, [{"id": "a"}, {}], [{}]

    assert harness.run_pipeline(*payloads).counts == expected_counts
    assert harness.get_outputs(*payloads)[1:] == expected_outputs


def test_key_match_accepts_only_strings_and_integers(harness):
    harness.apply_dataset({"id": 1}, {"id": "9007199254740993"}, {"id": "true"})
    harness.apply_pipeline(make_enrich_stage(MATCH_BY_ID))
    values = [b'"1"', b"1", b"1.0", b"9007199254740993.0", b"9007199254740992", b"true", b"1.5", b"[1]", b"1e999"]

    outputs = harness.run_pipeline(*(b'{"id":%b}' % value for value in values)).payloads

    assert [b'"ref"' in payload for payload in outputs] == [True] * 4 + [False] * 5


@pytest.mark.parametrize(
    "input_path",
    [".payload.a.b", ".payload.l[-1]", ".userProperties.u", ".systemProperties.s", '.payload.a | .b // "z" # note'],
)
def test_input_path_reads_any_message_component(harness, input_path):
    harness.apply_dataset(RECORD_A)
    harness.apply_pipeline(
        make_enrich_stage(MATCH_BY_ID | {"inputPath": input_path}, MATCH_BY_SITE | {"inputPath": '"x"'})
    )
    payload = {"a": {"b": "a"}, "l": ["z", "a"]}
    properties = {"user_properties": [{}, {}, {"u": "a"}], "system_properties": [{}, {}, {"s": "a"}]}

    result = harness.runner.run("p", make_batch(b"x", {}, [payload, payload], **properties))

    assert result.counts == MessageCounts(matched=1, unmatched=1, rejected=1)
    assert harness.jq_calls == ["run"]


def test_time_condition_rejects_only_messages_without_valid_timestamp(harness):
    harness.apply_dataset(RECORD_A | {"at": "2024-01-01T00:00:00.0000001Z"}, timestamp=".at")
    harness.apply_pipeline(make_enrich_stage(MATCH_PAST_NEAREST, name="ERP"))
    times = [b"1704067200.00000019", b"1704067200", b'"T05:15"', b"null", b'"2024-01-02 10:00"', b'"03/04/2024 1:00Z"']

    result = harness.run_pipeline(*(b'{"at":%b}' % time for time in times))

    assert result.counts == MessageCounts(matched=1, unmatched=1, rejected=4)
    assert result.rejections[2] == 'Stage "ERP": "T05:15" at .payload.at is not a time.'
    assert "has no time at .payload.at" in result.rejections[3]
    assert "timeZone" in result.rejections[4]
    assert "format" in result.rejections[5]


def test_time_condition_uses_configured_format_and_time_zone(harness):
    harness.apply_dataset(RECORD_A | {"at": "2024-04-03T08:00:00Z"}, timestamp=".at")
    harness.apply_pipeline(
        make_enrich_stage(
            MATCH_PAST_NEAREST | {"format": "%d/%m/%Y %H:%M", "timeZone": "Europe/Brussels", "tolerance": "0s"}
        )
    )

    assert harness.run_pipeline({"at": "03/04/2024 10:00"}, {"at": "03/04/2024 10:01"}).counts == MessageCounts(
        matched=1, unmatched=1
    )


def test_enrich_enforces_message_and_batch_growth_limits(harness, monkeypatch):
    monkeypatch.setattr(enrich, "MAX_MESSAGE_BYTES", 100)
    monkeypatch.setattr(enrich, "MAX_BATCH_GROWTH_BYTES", 100)
    harness.apply_dataset(RECORD_A, RECORD_B)
    harness.apply_pipeline(make_enrich_stage())

    result = harness.run_pipeline([{}, {}, {}], {}, {})

    with pytest.raises(BatchTooLargeError, match="Split the batch"):
        harness.run_pipeline({}, {}, {})
    assert list(result.rejections) == [0]
    assert all("Set limit" in reason for reason in result.rejections.values())
