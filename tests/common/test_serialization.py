import pytest

from shared.common.serialization import deserialize_envelope, serialize_envelope
from shared.errors import ConfigurationError


def test_envelope_round_trips_from_data_or_json_bytes():
    envelope = serialize_envelope({"a": 1})

    assert envelope == {"format": 1, "body": {"a": 1}}
    assert deserialize_envelope(envelope, dict, "Receipt 7") == {"a": 1}
    assert deserialize_envelope(b'{"format": 1, "body": {"a": 1}}', dict, "Receipt 7") == {"a": 1}


def test_deserialize_envelope_rejects_newer_format():
    with pytest.raises(ConfigurationError, match=r"Receipt 7 was stored by a newer Twin Mapper.*upgrade"):
        deserialize_envelope({"format": 2, "other": []}, dict, "Receipt 7")


@pytest.mark.parametrize("envelope", [b"{", {}, {"format": 1, "body": []}])
def test_deserialize_envelope_names_corrupt_item(envelope):
    with pytest.raises(ConfigurationError, match="Receipt 7 is damaged"):
        deserialize_envelope(envelope, dict, "Receipt 7")
