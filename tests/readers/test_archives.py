import io
import zipfile

import pytest

from shared.errors import InvalidInputError
from shared.ports import InputFile
from shared.readers.archives import iter_archive_members
from tests.readers.workbooks import make_workbook, make_zip


def extract_members(data):
    contents_by_name = {}
    for member in iter_archive_members(InputFile("z.zip", lambda: io.BytesIO(data))):
        with member.open() as stream:
            contents_by_name[member.name] = stream.read()
    return contents_by_name


def test_iter_archive_members_skips_directories_and_os_metadata():
    data = make_zip({"a.csv": "1", "sub/": "", "sub/b.csv": "2", "__MACOSX/._a.csv": "x", "sub/.DS_Store": "x"})
    assert extract_members(data) == {"z.zip/a.csv": b"1", "z.zip/sub/b.csv": b"2"}


@pytest.mark.parametrize("data", [b"time,a\n", make_workbook(data=[["time"]])], ids=["text", "workbook"])
def test_iter_archive_members_yields_non_archive_unchanged(data):
    assert extract_members(data) == {"z.zip": data}


@pytest.mark.parametrize("member_name", ["../../a.csv", "/a.csv", "..\\.\\a.csv"])
def test_iter_archive_members_prevents_path_traversal(member_name):
    assert list(extract_members(make_zip({member_name: "1"}))) == ["z.zip/a.csv"]


def test_iter_archive_members_rejects_corrupt_empty_or_oversized_zip(monkeypatch):
    data = make_zip({"a.csv": "time,a\n" * 100, "b.csv": ""})
    cases = [(data[:-9], "truncated"), (data[:40] + b"\xff" + data[41:], "a.csv"), (make_zip({}), "no file")]
    for invalid_data, expected_fragment in cases:
        with pytest.raises(InvalidInputError, match=expected_fragment):
            extract_members(invalid_data)
    monkeypatch.setattr("shared.readers.archives.MAX_ZIP_MEMBERS", 1)
    with pytest.raises(InvalidInputError, match="at most"):
        extract_members(data)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_corrupt_member_is_rejected_for_each_compression_method(method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("a.csv", "time,a\n" * 100)
    data = buffer.getvalue()

    with pytest.raises(InvalidInputError, match="damaged"):
        extract_members(data[:39] + b"\xff" * 4 + data[43:])
