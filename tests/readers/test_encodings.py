import pytest

from tests.mapping.harness import get_mapping_error, map_content

DATA_ROW = "2024-01-13T09:00,1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("key", ["m³", "°C", "Presión", "µS/cm²", "Größe €", "é", "Zählerstand Wärme", "±½ × ÷"])  # noqa: RUF001
@pytest.mark.parametrize("row_count", [1, 300])
def test_common_encodings_are_detected(encoding, key, row_count):
    assert map_content(f"time,{key}\n{DATA_ROW * row_count}".encode(encoding)).readings[0][2] == key


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_after_long_ascii_prefix(encoding):
    assert map_content(f"time,a\n{DATA_ROW * 70_000}2024-01-14,Störung\n".encode(encoding)).values[-1] == '"Störung"'


def test_encoding_option_selects_other_encoding():
    assert (
        map_content(f"time,温度\n{DATA_ROW}".encode("shift_jis"), file={"encoding": "shift_jis"}).readings[0][2]
        == "温度"
    )


def test_undecodable_bytes_are_reported_with_line_number():
    message = get_mapping_error(f"time,a\n{DATA_ROW}2024-01-14,é\n".encode("cp1252"), file={"encoding": "utf-8"})
    assert message == "f.csv, line 3: the text is not valid utf-8. Set file.encoding."


@pytest.mark.parametrize("text", ["€", "Δp", "≥5", "Ω", "✓", "→", "™", "ÄÖÜ", "温度"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("row_count", [1, 300])
def test_non_ascii_symbols_are_decoded_correctly(text, encoding, row_count):
    assert map_content(f"{text};time\r\n1;2024-01-13".encode(encoding)).readings[0][2] == text
    assert (
        map_content(("time,a\n" + f"2024-01-13,{text}\n" * row_count).encode(encoding)).values
        == [f'"{text}"'] * row_count
    )


@pytest.mark.parametrize("invalid_bytes", [b"\xb0C\n", b"\xc2"])
def test_later_invalid_bytes_do_not_change_detected_encoding(invalid_bytes):
    message = get_mapping_error(f"time,m³\n{DATA_ROW}2024-01-14,".encode() + invalid_bytes)
    assert message == "f.csv, line 3: the text is not valid utf-8. Set file.encoding."
