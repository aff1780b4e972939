"""The `SourceCollection` that queries a user's own Cosmos DB container."""

import re
from collections.abc import Mapping
from typing import Any

from azure.core.exceptions import AzureError
from azure.cosmos import CosmosClient
from azure.cosmos.exceptions import CosmosResourceNotFoundError

from shared import metrics
from shared.adapters.azure.cosmos import CosmosDatabase
from shared.adapters.azure.errors import translate_store_error
from shared.errors import (
    ConfigurationError,
    InvalidInputError,
    TwinMapperError,
    mark_sensitive,
)
from shared.ports import Json, QueryPage

_SOURCE_KEY_ACCESS_HINT = "Correct source.masterKey, and check that the account allows keys and this network."
_SOURCE_IDENTITY_ACCESS_HINT = "Give the app's identity the role Cosmos DB Built-in Data Reader on the account."
_SERVICE_MESSAGE_PATTERN = re.compile(r'\bmessage\\*"\s*:\s*\\*"([^"\\]+)')


class CosmosSourceCollection(CosmosDatabase):
    """A `SourceCollection` in a user's Cosmos DB account. An instance serves one source run, on one thread."""

    def __init__(self, endpoint: str, database: str, collection: str, key: str | None) -> None:
        super().__init__(endpoint, database, key)
        self._collection_name = collection

    def query_page(
        self, query: str, parameters: Mapping[str, Json], *, page_size: int, cursor: str | None = None
    ) -> QueryPage:
        next_cursor: str | None = None

        def record_cursor(response_headers: Mapping[str, Any], _: object) -> None:
            nonlocal next_cursor
            next_cursor = response_headers.get("x-ms-continuation")

        try:
            container = self._containers.get(self._collection_name) or self._load_container(self._collection_name)
            pages = container.query_items(
                query,
                parameters=[{"name": name, "value": value} for name, value in parameters.items()],
                enable_cross_partition_query=True,
                max_item_count=page_size,
                response_hook=record_cursor,
            ).by_page(cursor)
            items = list(next(pages, ()))
            return QueryPage(items, next_cursor or None)
        except AzureError as error:
            raise self._translate_query_error(error) from None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _create_client(self) -> CosmosClient:
        try:
            return super()._create_client()
        except ConfigurationError:
            raise ConfigurationError("source.masterKey is not base64 text. Copy it again from the account.") from None

    def _translate_query_error(self, error: AzureError) -> TwinMapperError:
        status = getattr(error, "status_code", None)
        if status == 404 and self._client:
            # Read the database to determine whether the database or the collection is missing.
            try:
                self._client.get_database_client(self._database_name).read()
            except CosmosResourceNotFoundError:
                return ConfigurationError(
                    f'{self._store_name} has no database "{self._database_name}". Correct source.database.'
                )
            except AzureError as read_error:
                error = read_error
            else:
                return ConfigurationError(
                    f'{self._store_name} has no collection "{self._collection_name}" in "{self._database_name}". '
                    "Correct source.collection."
                )
        if status == 400 and self._containers:
            service_messages = _SERVICE_MESSAGE_PATTERN.findall(str(error))
            detail = f" Service message: {mark_sensitive(service_messages[-1])}" if service_messages else ""
            return InvalidInputError(
                f"{self._store_name} rejected the query (400). Check the functions in source.where.{detail}"
            )
        access_hint = _SOURCE_KEY_ACCESS_HINT if self._key else _SOURCE_IDENTITY_ACCESS_HINT
        translated_error = translate_store_error(error, store_name=self._store_name, access_hint=access_hint)
        if status == 429:
            metrics.THROTTLING_COUNTER.record(service="cosmosSource")
            retry_after_milliseconds = float(getattr(error, "headers", {}).get("x-ms-retry-after-ms", 0))
            translated_error.retry_after_seconds = retry_after_milliseconds / 1000
        return translated_error
