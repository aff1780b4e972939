"""Error translation helpers that several Azure adapters share."""

from collections.abc import Mapping

from azure.core.exceptions import AzureError, ClientAuthenticationError

from shared.errors import ConfigurationError, RetryableError


def translate_store_error(
    error: AzureError, *, store_name: str, access_hint: str, error_code: str | None = None
) -> RetryableError:
    """Convert a Blob Storage or Cosmos DB `error`. `access_hint` tells an operator how to fix an HTTP 401 or 403.

    The SDK's message is omitted, because it can contain a signed URL.
    """
    status = getattr(error, "status_code", None)
    status_text = f"{status} {error_code}" if error_code else status
    if status in (401, 403):
        return ConfigurationError(f"{store_name} denied access ({status_text}). {access_hint}")
    if isinstance(error, ClientAuthenticationError):
        return ConfigurationError(
            f"No Azure credential is available for {store_name}. Run `az login`, or in Azure check AZURE_CLIENT_ID."
        )
    if not status:
        return RetryableError(
            f"{store_name} cannot be reached ({type(error).__name__}). Check its address and the network."
        )
    if status in (408, 429, 449) or status >= 500:
        return RetryableError(f"{store_name} is busy or unavailable ({status_text}). Try again later.")
    return ConfigurationError(
        f"{store_name} rejected a request ({status_text}). Check its settings, and any lock or policy on it."
    )


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the Retry-After header in seconds, or None if it is absent or not a number."""
    try:
        return float(headers.get("Retry-After", ""))
    except ValueError:
        return None
