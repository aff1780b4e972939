import io

from shared.mapping.preview import build_preview
from shared.ports import InputFile
from tests.mapping.harness import NOW, make_product

CSV_TEXT = "Title\ntime;a;b\n;°C;%\n2024-01-10 09:00;1,5;2\n\nsoon;3;4\ntime;a;b\n2024-01-10 10:00;5;6\nEnd\n"


def preview_content(text, limit=10, **options):
    source = InputFile("f.csv", lambda: io.BytesIO(text.encode()))
    return build_preview(make_product(**options), source, now=NOW, limit=limit)


def test_preview_lists_readings_skipped_rows_and_rejections():
    preview = preview_content(CSV_TEXT)

    assert [(reading.line, reading.key, reading.value) for reading in preview.readings[:3]] == [
        (4, "a", "1.5"),
        (4, "b", "2"),
        (8, "a", "5"),
    ]
    assert [(row.line, row.reason) for row in preview.skipped] == [
        (3, "has no time and no number"),
        (5, "is blank"),
        (7, "repeats the header"),
        (9, "has no time and no number"),
    ]
    assert [rejection.line for rejection in preview.summary.first_rejections] == [6]
    assert preview.error is None
    assert preview.dialect["decimal"] == ","


def test_preview_limit_applies_to_each_list():
    preview = preview_content(CSV_TEXT, limit=1)

    assert (len(preview.readings), len(preview.rows), len(preview.skipped)) == (1, 1, 1)
    assert preview.summary.skipped == 4


def test_preview_of_rejected_file_has_rejections_but_no_readings():
    preview = preview_content(CSV_TEXT, max_rejected_share=0)

    assert "maxRejectedShare" in preview.error
    assert preview.readings == []
    assert preview.summary.rejection_count == 1


def test_preview_of_aborted_file_has_dialect_and_rows():
    preview = preview_content(CSV_TEXT, timestamp={"timeZone": None})

    assert "timeZone" in preview.error
    assert preview.dialect["headerLine"] == 2
    assert preview.header == ["time", "a", "b"]
    assert preview.rows[1].cells == ["2024-01-10 09:00", "1,5", "2"]


def test_preview_has_no_rows_if_header_is_missing():
    preview = preview_content("a,b\n1,2\n")

    assert 'no column "time"' in preview.error
    assert preview.rows == []
