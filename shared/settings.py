"""The application's settings, read from environment variables. Each is validated only when it is first needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shared.errors import ConfigurationError


@dataclass(frozen=True)
class Settings:
    """Typed access to the settings in `environment`."""

    environment: Mapping[str, str] = field(repr=False)
    is_hosted: bool = False
    """Whether this is the Function App, where no embedded store may be used."""

    def get(self, name: str) -> str | None:
        """Return a setting, or None if it is missing or empty. Windows stores names in upper case."""
        return (self.environment.get(name) or self.environment.get(name.upper()) or "").strip() or None

    def get_required(self, name: str, required_by: str) -> str:
        """Return the setting `name`, which the setting `required_by` depends on, or raise ConfigurationError."""
        if value := self.get(name):
            return value
        raise ConfigurationError(f"{required_by} is set but {name} is not. Set {name} too.")

    def get_secret(self, name: str) -> str | None:
        """Return a secret setting, or None for an unresolved Key Vault reference, which Azure passes on as text."""
        value = self.get(name)
        return None if value and value.lower().startswith("@microsoft.keyvault(") else value

    @property
    def home_directory(self) -> Path:
        return Path(self.get("TWINMAPPER_HOME") or ".twinmapper").absolute()

    @property
    def storage_container(self) -> str:
        return self.get("STORAGE_CONTAINER") or "twinmapper"

    @property
    def blob_endpoint(self) -> str | None:
        """The Blob Storage URL, precise enough only to distinguish the service from an emulator."""
        if connection_string := self.get("STORAGE"):
            fields = {name.lower(): value for name, value in _parse_pairs(connection_string, ";")}
            return fields.get("blobendpoint") or "https://blob.core.windows.net"
        return self.get("STORAGE__blobServiceUri")

    @property
    def adx_tables(self) -> list[str] | None:
        """The comma-separated table names in ADX_TABLES, or None if it is not set."""
        tables = self.get("ADX_TABLES")
        return [table.strip() for table in tables.split(",") if table.strip()] if tables else None

    @property
    def cosmos_source_endpoints(self) -> list[str]:
        """The comma-separated endpoints in COSMOS_SOURCES."""
        return (self.get("COSMOS_SOURCES") or "").split(",")

    @property
    def adt_endpoints(self) -> dict[str, str]:
        """The URL of each Azure Digital Twins instance in ADT_ENDPOINTS, by instance name."""
        pairs = _parse_pairs(self.get("ADT_ENDPOINTS") or "", ",")
        if len(dict(pairs)) < len(pairs) or not all(name and "://" in url for name, url in pairs):
            raise ConfigurationError("ADT_ENDPOINTS cannot be read. Write it as name=https://host,name=https://host.")
        return dict(pairs)


def _parse_pairs(text: str, separator: str) -> list[tuple[str, str]]:
    pairs = (entry.partition("=") for entry in text.split(separator) if entry.strip())
    return [(name.strip(), value.strip()) for name, _, value in pairs]
