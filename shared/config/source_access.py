"""The policy that restricts a Cosmos DB source's endpoint and encrypts its key."""

import ipaddress
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from shared.config.cosmos_source import MASKED_KEY, CosmosSource, normalize_endpoint
from shared.errors import ConfigurationError, FieldError, InvalidDocumentError
from shared.ports import SecretCipher

if TYPE_CHECKING:
    pass

_EMULATOR_HOSTS = ("127.0.0.1", "localhost", "::1")


def _raise_missing_secrets_key() -> SecretCipher:
    raise ConfigurationError("Set SECRETS_KEY, which is required to encrypt a masterKey.")


@dataclass(frozen=True)
class SourceAccessPolicy:
    """Restricts the endpoints that a source may use, and encrypts and decrypts its `masterKey`."""

    allowed_endpoints: Collection[str] = ()
    """The setting COSMOS_SOURCES."""
    allow_loopback: bool = False
    get_cipher: Callable[[], SecretCipher] = _raise_missing_secrets_key

    def encrypt_key(self, source: CosmosSource, get_stored_source: Callable[[], object]) -> str | None:
        """Return the encrypted key to store for `source`, or None if it uses the app's identity.

        If the key is `MASKED_KEY`, the key of the source that `get_stored_source` returns is retained.

        Raises:
            InvalidDocumentError: The endpoint is not allowed, or a masked key has no stored key for this endpoint.
        """
        self._validate_access(source)
        if source.master_key is None:
            return None
        if (key := source.master_key.get_secret_value().strip()) != MASKED_KEY:
            return self.get_cipher().encrypt(key, source.normalized_endpoint)
        stored_source = get_stored_source()
        if not isinstance(stored_source, CosmosSource) or stored_source.master_key is None:
            raise _make_key_error(f"{MASKED_KEY} refers to a stored key, but there is none. Set the key.")
        if stored_source.normalized_endpoint != source.normalized_endpoint:
            raise _make_key_error("the endpoint has changed, so the stored key cannot be reused. Set the key.")
        return stored_source.master_key.get_secret_value()

    def decrypt_key(self, stored_source: CosmosSource) -> str | None:
        """Return the plaintext key of `stored_source`, or None if it uses the app's identity.

        Raises:
            InvalidDocumentError: The endpoint is not allowed. The settings may have changed since it was applied.
        """
        self._validate_access(stored_source)
        if not stored_source.master_key:
            return None
        return self.get_cipher().decrypt(stored_source.master_key.get_secret_value(), stored_source.normalized_endpoint)

    def _validate_access(self, source: CosmosSource) -> None:
        url = urlsplit(source.normalized_endpoint)
        host = url.hostname or ""
        is_listed = source.normalized_endpoint in map(normalize_endpoint, self.allowed_endpoints)
        if url.scheme == "http" and host not in _EMULATOR_HOSTS:
            raise _make_endpoint_error("plain http is only for an emulator on 127.0.0.1. Use https://.")
        if _is_loopback(host) and not (is_listed or self.allow_loopback):
            raise _make_endpoint_error("only the command line reads from loopback, unless COSMOS_SOURCES lists it.")
        if source.master_key is None and url.scheme == "http":
            raise _make_key_error("an emulator does not accept an Azure identity. Set its key.")
        if source.master_key is None and not is_listed:
            raise _make_endpoint_error(
                f"{source.normalized_endpoint} is not in COSMOS_SOURCES, so the app's identity cannot be used for it. "
                "Add it to that setting, or set a masterKey."
            )


def _make_endpoint_error(message: str) -> InvalidDocumentError:
    return InvalidDocumentError(FieldError("source.endpoint", message))


def _make_key_error(message: str) -> InvalidDocumentError:
    return InvalidDocumentError(FieldError("source.masterKey", message))


def _is_loopback(host: str) -> bool:
    with suppress(OSError):
        # Resolvers also accept forms such as 127.1 and 2130706433.
        host = socket.inet_ntoa(socket.inet_aton(host.rstrip(".")))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
