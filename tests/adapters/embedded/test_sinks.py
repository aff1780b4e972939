"""Tests of the files that the local substitutes for Azure Data Explorer and Event Hubs write."""

from shared.adapters.embedded.sinks import LocalAdxClient, LocalEventHubProducer


def test_adx_client_names_files_in_ingestion_order(tmp_path):
    client = LocalAdxClient(tmp_path)
    for table, chunk in [("events", b"b\n"), ("late", b"c\n"), ("events", b"a\n"), ("events", b"b\n")]:
        client.ingest_streaming(table, chunk)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("events/*"))] == [b"b\n", b"a\n", b"b\n"]
    assert [path.read_bytes() for path in tmp_path.glob("late/*.tsv")] == [b"c\n"]


def test_producer_writes_each_message_on_one_line(tmp_path):
    LocalEventHubProducer(tmp_path).send("a", [b'{\r\n"a":"\\n"}'])
    assert (tmp_path / "a.jsonl").read_bytes() == b'{  "a":"\\n"}\n'


def test_producer_truncates_partial_line_before_appending(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'1\n{"a"')
    LocalEventHubProducer(tmp_path).send("a", [b"2"])
    assert (tmp_path / "a.jsonl").read_bytes() == b"1\n2\n"
