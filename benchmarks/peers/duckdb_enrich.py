"""Usage: duckdb_enrich.py MESSAGES RECORDS key|time. Print each message with its record, as JSON Lines.

The script assumes a fixed schema, validates nothing, and need not preserve message order. It concatenates the lines as
text, which preserves the digits of numbers.
"""

import sys

import duckdb

JOIN_CLAUSES = {
    "key": """
        (SELECT json::VARCHAR AS line, json ->> 'assetid' AS id FROM read_ndjson_objects($messages)) AS message
        LEFT JOIN (SELECT json::VARCHAR AS line, json ->> 'id' AS id FROM read_ndjson_objects($records)) AS record
        USING (id)
    """,
    "time": """
        (
            SELECT line, fields[1] AS id, fields[2]::TIMESTAMP AS time FROM (
                SELECT json::VARCHAR AS line, json ->> ['assetid', 'timestamp'] AS fields
                FROM read_ndjson_objects($messages)
            )
        ) AS message
        ASOF LEFT JOIN (
            SELECT line, fields[1] AS id, fields[2]::TIMESTAMP AS time FROM (
                SELECT json::VARCHAR AS line, json ->> ['id', 'since'] AS fields FROM read_ndjson_objects($records)
            )
        ) AS record USING (id, time)
    """,
}

if __name__ == "__main__":
    messages_path, records_path, join_type = sys.argv[1:]
    for setting in ("preserve_insertion_order = false", "asof_loop_join_threshold = 0", "enable_progress_bar = false"):
        duckdb.execute(f"SET {setting}")
    duckdb.execute(
        f"""
        COPY (SELECT coalesce(message.line[:-2] || ',"erp":' || record.line || '}}', message.line)
        FROM {JOIN_CLAUSES[join_type]})
        TO '/dev/stdout' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER E'\\x1f')
        """,
        {"messages": messages_path, "records": records_path},
    )
