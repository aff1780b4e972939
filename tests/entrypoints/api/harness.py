"""Constants and helpers that the HTTP API tests share."""

MANAGE_PATH = "/api/manage"
RECORDS_PATH = f"{MANAGE_PATH}/datasets/equipment/records"


def fetch_all_pages(client, relative_path, items_key, **query):
    """Follow the cursors of a paginated management route, and return the concatenated `items_key` lists."""
    items = []
    while True:
        page = client.get(f"{MANAGE_PATH}/{relative_path}", params=query).json()
        items += page[items_key]
        if not page["cursor"]:
            return items
        query["cursor"] = page["cursor"]
