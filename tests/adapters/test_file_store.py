"""Contract tests of `FileStore`, run against a local directory and Blob Storage."""

import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from shared.adapters.azure.blob_storage import BlobFileStore
from shared.adapters.clock import SystemClock
from shared.adapters.embedded.filesystem import LocalFileStore
from shared.common.time import TICKS_PER_DAY
from shared.errors import ConflictError, InvalidInputError, NotFoundError


@pytest.fixture(params=["local", "blob_storage"])
def file_store(request, tmp_path):
    if request.param == "local":
        return LocalFileStore(tmp_path / "home")
    azurite = request.getfixturevalue("azurite")
    return BlobFileStore.from_connection_settings(azurite.container, connection_string=azurite.connection_string)


def read_file(file_store, path):
    with file_store.open(path) as stream:
        return stream.read()


def read_all_files(file_store):
    return {file_info.path: read_file(file_store, file_info.path) for file_info in file_store.list("")}


def write_and_stat(file_store, path, data):
    file_store.write(path, data)
    return file_store.stat(path)


@pytest.mark.parametrize("data", [b"", b"a,b\n"])
def test_file_round_trips_with_metadata(file_store, data):
    path = "in/p/m³ 100% #1+a&b.csv"
    file_info = write_and_stat(file_store, path, data)
    assert file_info.path == path
    assert file_info.size == len(data)
    assert read_file(file_store, path) == data
    assert abs(file_info.modified_at - SystemClock().now()) < TICKS_PER_DAY
    assert list(file_store.list("in/")) == [file_info]


@pytest.mark.parametrize("path", ["in/p/b", "in/p", "in/p/a/b"])
def test_missing_file_raises_only_on_open(file_store, path):
    file_store.write("in/p/a", b"1")
    file_store.delete(path)
    assert file_store.stat(path) is None
    with pytest.raises(NotFoundError, match=path):
        file_store.open(path)
    assert read_all_files(file_store) == {"in/p/a": b"1"}


def test_write_changes_etag_for_identical_content(file_store):
    assert len({write_and_stat(file_store, "in/a", b"1").etag for _ in range(10)}) == 10


def test_list_sorts_by_path(file_store):
    expected = ["in/B", "in/a-b", "in/a/b", "in/a0"]
    for path in [*reversed(expected), "inner/a"]:
        file_store.write(path, b"")
    assert [file_info.path for file_info in file_store.list("in/")] == expected
    assert list(file_store.list("work/")) == []


@pytest.mark.parametrize("data_type", [bytes, io.BytesIO])
def test_write_without_overwrite_rejects_existing_file(file_store, data_type):
    file_store.write("a", data_type(b"1"), overwrite=False)
    with pytest.raises(ConflictError):
        file_store.write("a", data_type(b"2"), overwrite=False)
    assert read_all_files(file_store) == {"a": b"1"}


def test_large_stream_round_trips_with_random_access(file_store, tmp_path):
    data = bytes(range(251)) * 20_000
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    with gzip.open(tmp_path / "a.gz") as stream:
        file_store.write("a", stream)
    with file_store.open("a") as stream:
        assert stream.seek(-3, io.SEEK_END) == len(data) - 3
        assert stream.read(10) == data[-3:]
        stream.seek(1)
        assert stream.read(len(data)) == data[1:]


def test_write_preserves_old_file_when_stream_fails(file_store):
    class FailingStream(io.BytesIO):
        def read(self, size=-1):
            if data := super().read(size):
                return data
            raise ZeroDivisionError

    file_store.write("a", b"old")
    with pytest.raises(ZeroDivisionError):
        file_store.write("a", FailingStream(b"new"))
    assert read_all_files(file_store) == {"a": b"old"}


@pytest.mark.parametrize("path", ["../a", "in/../../a", "/a", "in\\..\\..\\a", ".internal/a", "a\0"])
def test_operations_reject_path_outside_store(file_store, path):
    file_info = write_and_stat(file_store, "a", b"1")
    for operation in [
        lambda: file_store.stat(path),
        lambda: file_store.open(path),
        lambda: file_store.write(path, b""),
        lambda: file_store.stage_block(path, 0, 0, b"1"),
        lambda: file_store.move(file_info, path),
        lambda: file_store.delete(path),
        lambda: list(file_store.list(path + "/")),
    ]:
        with pytest.raises(InvalidInputError, match="not a path inside"):
            operation()


def test_staged_blocks_are_invisible_until_committed(file_store):
    for block_index, offset, data in [(1, 2, b"cde"), (0, 0, b"xx"), (0, 0, b"ab"), (2, 5, b"spare")]:
        file_store.stage_block("out/a", block_index, offset, data)
    assert file_store.stat("out/a") is None
    assert read_all_files(file_store) == {}
    file_store.commit_blocks("out/a", 2, 5)
    assert read_all_files(file_store) == {"out/a": b"abcde"}


def test_commit_blocks_is_idempotent_even_after_restaging(file_store):
    file_store.stage_block("a", 0, 0, b"ab")
    for _ in range(2):
        file_store.stage_block("a", 1, 2, b"cd")
        file_store.commit_blocks("a", 2, 4)
        file_store.commit_blocks("a", 2, 4)
    assert read_all_files(file_store) == {"a": b"abcd"}


def test_commit_blocks_accepts_empty_block(file_store):
    file_store.stage_block("a", 0, 0, b"")
    file_store.stage_block("a", 1, 0, b"ab")
    file_store.commit_blocks("a", 2, 2)
    assert read_all_files(file_store) == {"a": b"ab"}


def test_commit_blocks_creates_empty_file_from_zero_blocks(file_store):
    file_store.commit_blocks("a", 0, 0)
    assert read_all_files(file_store) == {"a": b""}


@pytest.mark.parametrize(("block_index", "block_count", "expected_size"), [(1, 2, 4), (0, 1, 3)])
def test_commit_blocks_creates_no_file_on_size_mismatch(file_store, block_index, block_count, expected_size):
    file_store.stage_block("a", block_index, 2 * block_index, b"ab")
    with pytest.raises(InvalidInputError, match=f"Cannot commit a: expected {expected_size} bytes in {block_count} "):
        file_store.commit_blocks("a", block_count, expected_size)
    assert read_all_files(file_store) == {}


def test_delete_removes_staged_blocks(file_store):
    file_store.stage_block("a", 0, 0, b"ab")
    file_store.delete("a")
    with pytest.raises(InvalidInputError):
        file_store.commit_blocks("a", 1, 2)


def test_move_is_idempotent_for_same_target(file_store):
    file_store.write("in/m³ 100% #1.csv", b"1")
    (file_info,) = file_store.list("in/")
    assert file_store.move(file_info, "work/1/a")
    assert file_store.move(file_info, "work/1/a")
    assert not file_store.move(file_info, "work/2/a")
    assert read_all_files(file_store) == {"work/1/a": b"1"}


def test_move_skips_newer_version(file_store):
    old_info = write_and_stat(file_store, "in/a", b"1")
    file_store.write("in/a", b"2")
    assert not file_store.move(old_info, "work/a")
    assert read_all_files(file_store) == {"in/a": b"2"}


def test_move_completes_interrupted_move(file_store):
    file_store.write("work/a", b"copy")
    assert file_store.move(write_and_stat(file_store, "in/a", b"1"), "work/a")
    assert read_all_files(file_store) == {"work/a": b"copy"}


def test_move_preserves_newer_source_after_interrupted_move(file_store):
    old_info = write_and_stat(file_store, "in/a", b"1")
    file_store.write("work/a", b"1")
    file_store.write("in/a", b"2")
    assert file_store.move(old_info, "work/a")
    assert read_all_files(file_store) == {"in/a": b"2", "work/a": b"1"}


def test_move_to_same_path_preserves_file(file_store):
    assert file_store.move(write_and_stat(file_store, "a", b"1"), "a")
    assert read_all_files(file_store) == {"a": b"1"}


def test_concurrent_identical_moves_all_succeed(file_store):
    file_info = write_and_stat(file_store, "in/a", b"1")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: file_store.move(file_info, "work/a"), range(4)))
    assert read_all_files(file_store) == {"work/a": b"1"}


def test_lease_is_exclusive_and_not_listed(file_store):
    with (
        file_store.acquire_lease("../any name") as first_lease,
        file_store.acquire_lease("../any name") as second_lease,
        file_store.acquire_lease("other") as unrelated_lease,
    ):
        first_lease.ensure_held()
        unrelated_lease.ensure_held()
        assert second_lease is None
        assert read_all_files(file_store) == {}


def test_lease_is_released_and_propagates_caller_exception(file_store):
    with pytest.raises(OSError, match="caller error"), file_store.acquire_lease("a"):
        raise OSError("caller error")
    with file_store.acquire_lease("a") as lease:
        assert lease is not None


def test_lease_has_one_holder_under_contention(file_store):
    held_leases = []
    holder_counts = []

    def try_hold_lease(_):
        with file_store.acquire_lease("a") as lease:
            if lease:
                held_leases.append(lease)
                file_store.stat("a")
                holder_counts.append(len(held_leases))
                held_leases.remove(lease)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(try_hold_lease, range(24)))
    assert set(holder_counts) == {1}
