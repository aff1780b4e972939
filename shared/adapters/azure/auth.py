"""Authentication for the Azure adapters: the app's identity over HTTPS, with cached tokens, or none for an emulator."""

import os
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from shared.errors import ConfigurationError

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

_LOOPBACK_HOSTS = {"127.0.0.1", "localhost", "::1"}


def is_emulator(url: str) -> bool:
    """Return True if `url` is an http:// URL on loopback, and False if it is an https:// URL.

    Raises:
        ConfigurationError: `url` is anything else, so requests to it could leak credentials or data.
    """
    # Neither message quotes `url`, which may contain a signature or be a key pasted into the wrong setting.
    try:
        parsed_url = urlsplit(url)
        is_valid = (
            parsed_url.scheme in ("http", "https")
            and parsed_url.hostname
            and "@" not in parsed_url.netloc
            and parsed_url.port != 0
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigurationError(
            "An endpoint in the settings is not a URL. Write it as https://host, with no user name."
        )
    if parsed_url.scheme == "http" and parsed_url.hostname not in _LOOPBACK_HOSTS:
        raise ConfigurationError(
            f"The endpoint on {parsed_url.hostname} uses plain http, which is only for an emulator on 127.0.0.1. "
            "Write it with https://."
        )
    return parsed_url.scheme == "http"


@cache
def get_credential() -> TokenCredential:
    """Return the app's managed identity or the developer's credential. All adapters share it and its token cache."""
    from azure.identity import DefaultAzureCredential

    from shared.adapters.azure.token_cache import CachingCredential

    return CachingCredential(DefaultAzureCredential(managed_identity_client_id=os.environ.get("AZURE_CLIENT_ID")))
