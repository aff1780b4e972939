"""Caching of access tokens, for credentials and SDKs that have no cache. Imported lazily: it loads `azure.core`."""

import threading
import time
from typing import TYPE_CHECKING, Any, cast

from azure.core.credentials import AccessToken, AccessTokenInfo, SupportsTokenInfo, TokenRequestOptions

if TYPE_CHECKING:
    pass

_REFRESH_MARGIN_SECONDS = 300
type _TokenKey = tuple[tuple[str, ...], str | None, bool]
"""The scopes, `tenant_id` and `enable_cae` of a token request."""


class CachingCredential:
    """A thread-safe token cache around `credential`.

    The Kusto SDK requests a token for every HTTP request, and AzureCliCredential starts `az` for every token.
    """

    def __init__(self, credential: SupportsTokenInfo) -> None:
        self._credential = credential
        self._tokens: dict[_TokenKey, AccessTokenInfo] = {}
        self._locks: dict[_TokenKey, threading.Lock] = {}

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        token = self.get_token_info(*scopes, options=cast(TokenRequestOptions, options))
        return AccessToken(token.token, token.expires_on)

    def get_token_info(self, *scopes: str, options: TokenRequestOptions | None = None) -> AccessTokenInfo:
        options = options or {}
        key = (scopes, options.get("tenant_id"), options.get("enable_cae", False))
        # One lock per key, so that a slow refresh does not block requests for other scopes.
        with self._locks.setdefault(key, threading.Lock()):
            token = self._tokens.get(key)
            # A claims challenge means that the service rejected the cached token, so the new token replaces it.
            if token is None or options.get("claims") or _is_refresh_due(token):
                try:
                    token = self._credential.get_token_info(*scopes, options=options)
                except Exception:
                    # An early refresh is optional: the cached token is used until it expires.
                    if token is None or options.get("claims") or time.time() >= token.expires_on:
                        raise
                self._tokens[key] = token
            return token

    def close(self) -> None:
        """Leave the credential open: an SDK client calls this when it closes, but other clients share the instance."""


def _is_refresh_due(token: AccessTokenInfo) -> bool:
    return time.time() >= min(token.refresh_on or token.expires_on, token.expires_on - _REFRESH_MARGIN_SECONDS)
