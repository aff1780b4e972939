import io
import json

import pytest

from shared.common.batching import MessageBatch
from shared.config.loader import validate_document_data
from shared.errors import InvalidInputError
from shared.mapping.device_batch import DEVICE_ID_PROPERTY, ENQUEUED_TIME_PROPERTY, DeviceMessageBatch
from shared.mapping.message_mapper import MessageBatchMapper
from shared.mapping.rejections import FileRejectedError
from shared.mapping.table_mapper import map_file
from shared.ports import InputFile
from tests.mapping.harness import NOW, make_product

pytestmark = pytest.mark.usefixtures("any_block_size")

TIME = "2024-01-10 09:00"
ROW_LOOKUP = {"lookup": {"dataset": "points", "from": "point"}, "long": {"value": "value"}}
HEADER_LOOKUP = {"lookup": {"dataset": "points"}}


class FakePointLookup:
    """A `PointLookup` over a dictionary of `records` by point name."""

    unknown_point_reason = "is unknown"

    def __init__(self, records):
        self.records = records

    def find_records(self, names):
        return [json.dumps(self.records[name]).encode() if name in self.records else b"" for name in names]


def map_with_lookup(text, records, **options):
    source = InputFile("f", lambda: io.BytesIO(text.encode()))
    product = make_product(**options)
    return map_file(product, source, arrival_time=NOW, now=NOW, lookups=lambda _: FakePointLookup(records))


def get_readings(mapper, *fields):
    """Return `fields` of each reading, sorted. The default fields are the twin id, key and value."""
    rows = (row for batch in mapper.iter_readings() for row in batch.to_table().to_pylist())
    return sorted(tuple(row[field] for field in fields or ("id", "key", "value")) for row in rows)


def make_long_csv(*rows):
    return "time;point;value\n" + "".join(f"{TIME};{row}\n" for row in rows)


def test_point_record_overrides_mapping_field_by_field():
    records = {
        "a": {"id": 7, "key": "heat", "scale": 0.1, "offset": "-1", "modelId": "dtmi:x:Y;1"},
        "b": {"type": "string", "id": ""},
        "c": {"type": "boolean"},
        "d": {},
    }
    options = ROW_LOOKUP | {"long": {"value": "value", "scale": 2}, "product_fields": {"devicePrefix": "p-"}}
    mapper = map_with_lookup(
        make_long_csv("a;3", "b;5", "c;on", "d;4", "a;", "a;12345678901234567.5"), records, **options
    )
    assert get_readings(mapper) == [
        ("p-7", "heat", "-0.7"),
        ("p-7", "heat", "1234567890123455.75"),
        ("p-t", "b", '"5"'),
        ("p-t", "c", "true"),
        ("p-t", "d", "8"),
    ]
    assert set(get_readings(mapper, "id", "model")) == {("p-7", "dtmi:x:Y;1"), ("p-t", "dtmi:test:Thing;1")}


def test_scaled_cell_is_validated_against_point_type():
    records = {"a": {"type": "integer", "scale": 0.5}, "b": {}}
    mapper = map_with_lookup(make_long_csv("b;x", "a;4", "a;5", "a;x", "a;9000000000"), records, **ROW_LOOKUP)
    assert get_readings(mapper, "value") == [('"x"',), ("2",)]
    assert [rejection.line for rejection in mapper.iter_rejections()] == [4, 5, 6]


def test_header_lookup_resolves_one_point_per_column():
    records = {"a": {"id": "x", "key": "heat", "scale": 10}, "b": {"id": "y"}}
    mapper = map_with_lookup(
        f"time,a,new,b,idle\n{TIME},1.5,2,3,\n{TIME},,4,5,NaN\n", records, max_rejected_share=0, **HEADER_LOOKUP
    )
    assert get_readings(mapper) == [("x", "heat", "15"), ("y", "b", "3"), ("y", "b", "5")]
    assert mapper.summary.unknown_points == ["new"]
    assert mapper.summary.rejected_cells == 2


def test_unusable_point_rejects_only_its_readings():
    records = {"a": {}, "b": {"type": "real"}, "c": {"id": "x\ty"}, "d": {"scale": "0,001"}}
    mapper = map_with_lookup(
        make_long_csv("a;1", "b;1", "c;1", "d;1", "new;1", "new;2"), records, max_rejected_share=0, **ROW_LOOKUP
    )
    assert get_readings(mapper) == [("t", "a", "1")]
    assert mapper.summary.unknown_points == ["new"]
    reasons = [rejection.format_message() for rejection in mapper.iter_rejections()]
    expected_fragments = ['"b" has a record whose type "real"', "whose id", "whose scale"]
    for reason, fragment in zip(reasons, expected_fragments, strict=False):
        assert fragment in reason


def test_rejected_share_excludes_unknown_points():
    with pytest.raises(FileRejectedError, match="1 of its 2 cells"):
        map_with_lookup(
            make_long_csv("a;1", "a;x", *["new;1"] * 30),
            {"a": {"type": "double"}},
            max_rejected_share=0.1,
            **ROW_LOOKUP,
        )


def test_file_is_rejected_if_all_points_are_unknown():
    with pytest.raises(FileRejectedError, match="resolves none of the file's points") as exc_info:
        map_with_lookup(make_long_csv("x;1", "y;1"), {"a": {}}, max_rejected_share=0.1, **ROW_LOOKUP)
    assert exc_info.value.summary.unknown_points == ["x", "y"]


def test_point_key_is_rejected_if_row_has_several_values():
    records = {"a": {"id": "x"}, "b": {"key": "k"}}
    mapper = map_with_lookup(f"time,point,v,w\n{TIME},a,1,2\n{TIME},b,3,4\n", records, lookup=ROW_LOOKUP["lookup"])
    assert get_readings(mapper) == [("x", "v", "1"), ("x", "w", "2")]
    assert "several values" in next(mapper.iter_rejections()).reason


def test_separator_detection_uses_only_known_numeric_points():
    records = {"version": {"type": "string"}, "a": {"scale": 2}}
    mapper = map_with_lookup(make_long_csv("version;1.5", "new;2.5", "a;1.269", "a;0,5"), records, **ROW_LOOKUP)
    assert get_readings(mapper, "value") == [('"1.5"',), ("1",), ("2538",)]


def test_repeated_hour_is_resolved_per_point():
    rows = "".join(f"2024-10-27 02:30,{point},{value}\n" for value in (1, 2) for point in "ab")
    records = {"a": {"id": "x", "key": "k"}, "b": {"id": "y", "key": "k"}}
    mapper = map_with_lookup(
        f"time,point,value\n{rows}", records, timestamp={"timeZone": "Europe/Brussels"}, **ROW_LOOKUP
    )
    times, values = zip(*get_readings(mapper, "time", "value"), strict=True)
    assert values == ("1", "1", "2", "2")
    assert times[0] == times[1] < times[2] == times[3]


def test_dataset_change_after_scan_does_not_affect_readings():
    records = {"a": {"scale": 2}}
    mapper = map_with_lookup(make_long_csv("a;1", "b;1"), records, **ROW_LOOKUP)
    records |= {"a": {"scale": 3}, "b": {}}
    assert get_readings(mapper) == [("t", "a", "2")]


def test_long_layout_requires_key_without_lookup():
    with pytest.raises(InvalidInputError, match=r"long\.key is required"):
        make_product(long={"value": "v"})


@pytest.mark.parametrize(
    ("options", "bodies"),
    [
        (HEADER_LOOKUP, ['{"a": 3}', '{"b": 1, "new": 2}', '{"b": 1}', "a;b\n0,5;\n"]),
        (ROW_LOOKUP, ['{"point": "a", "value": 3}', '[{"point": "b", "value": 1}, {"point": "new", "value": 2}]',
                '{"point": "b", "value": 1}', "point;value\na;0,5\n"]),
    ],
)  # fmt: skip
def test_message_uses_device_id_if_record_has_no_id(options, bodies):
    mapping = {"modelId": "dtmi:test:Thing;1", **options}
    document = {"kind": "Product", "name": "p", "type": "IOT_HUB", "digitalTwins": "a", "mapping": mapping}
    product = validate_document_data(document, "")
    system_properties = [
        {DEVICE_ID_PROPERTY: device_id, ENQUEUED_TIME_PROPERTY: "2024-01-10T09:00:00Z"}
        for device_id in (None, "d", None, "d")
    ]
    messages = DeviceMessageBatch(MessageBatch([body.encode() for body in bodies], system_properties, [{}] * 4))
    lookup = FakePointLookup({"a": {"id": "x", "scale": 0.1}, "b": {}})
    mapper = MessageBatchMapper(product, messages, range(4), now=NOW, jq=None, lookups=lambda _: lookup)
    assert get_readings(mapper) == [("d", "b", "1"), ("x", "a", "0.05"), ("x", "a", "0.3")]
    errors = mapper.get_errors()
    assert sorted(errors) == [1, 2]
    assert "is unknown" in errors[1]
    assert "no id" in errors[2]


def test_aborted_file_reports_number_of_rows_read():
    with pytest.raises(FileRejectedError, match="different decimal separator") as exc_info:
        map_with_lookup(make_long_csv("a;0,5", "a;0.5"), {})
    assert exc_info.value.summary.rows == 2
