"""Tests of `split_payloads`, which splits a byte stream into JSON payloads."""

import json

import pytest

from shared.pipelines import framing
from shared.pipelines.framing import split_payloads

NESTED_VALUE = {"a": [1, {"b": 'x}"\n['}], "c": "é"}
MULTILINE_JSON = json.dumps(NESTED_VALUE, indent=2, ensure_ascii=False)


def split_in_buffers(data, buffer_bytes):
    """Feed `data` to `split_payloads` in buffers of `buffer_bytes`, and return each line number and payload."""
    buffers = (data[offset : offset + buffer_bytes] for offset in range(0, len(data), buffer_bytes))
    return [
        (line_number, payload.strip())
        for batch in split_payloads(buffers)
        for line_number, payload in zip(batch.line_numbers, batch.payloads, strict=True)
    ]


@pytest.mark.parametrize("buffer_bytes", [4, 7, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
class TestBufferSizesAndEncodings:
    def test_split_payloads_preserves_line_numbers(self, buffer_bytes, encoding):
        text = '\r\n{"a":1.10}\r\n \r\n[1]\n"é"'

        actual = split_in_buffers(text.encode(encoding), buffer_bytes)

        assert actual == [(2, b'{"a":1.10}'), (4, b"[1]"), (5, '"é"'.encode())]

    def test_split_payloads_separates_multiline_values(self, buffer_bytes, encoding):
        payloads = split_in_buffers(f"{MULTILINE_JSON}\n{MULTILINE_JSON}\n7".encode(encoding), buffer_bytes)

        actual = [(line_number, json.loads(payload)) for line_number, payload in payloads]
        assert actual == [(1, NESTED_VALUE), (10, NESTED_VALUE), (19, 7)]


@pytest.mark.parametrize("first_line", [b'{"a":1,', b'{"a":"cut', b'{"a":{', b"nonsense {"])
def test_split_payloads_isolates_malformed_first_line(first_line):
    assert split_in_buffers(first_line + b'\n{"b":2}\n', 3) == [(1, first_line), (2, b'{"b":2}')]


@pytest.mark.parametrize("data", [b'[\n{"a":1},\n{"a":2}\n]', b'[{"a":1},\n{"a":2}]', b'{"a":1,\n "b":2}', b"{\n 1"])
def test_split_payloads_yields_multiline_value_as_one_payload(data):
    assert split_in_buffers(data, 1000) == [(1, data)]


@pytest.mark.parametrize("data", [b'{"a":1}\n', MULTILINE_JSON.encode() + b"\n"])
def test_split_payloads_yields_payload_before_reading_next_buffer(data):
    def iter_buffers():
        yield data
        pytest.fail("split_payloads read a second buffer before it yielded the first payload.")

    assert len(next(split_payloads(iter_buffers())).payloads) == 1


@pytest.mark.parametrize("oversized_payload", [b"1" * 100, b"[\n" + b" 1,\n" * 30 + b"1]"])
def test_split_payloads_discards_oversized_payload(oversized_payload, monkeypatch):
    monkeypatch.setattr(framing, "MAX_MESSAGE_BYTES", 20)

    assert [payload for _, payload in split_in_buffers(oversized_payload + b"\n2\n", 8)] == [b"", b"2"]


def test_split_payloads_isolates_multiline_value_with_missing_bracket():
    actual = split_in_buffers(b'{\n "a":[1\n}\n{\n "a":\n[2]\n}', 5)

    assert actual == [(1, b'{\n "a":[1\n}'), (4, b'{\n "a":\n[2]\n}')]
