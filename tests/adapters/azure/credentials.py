"""A credential that issues numbered tokens without network access."""

import time

from azure.core.credentials import AccessTokenInfo


class FakeCredential:
    def __init__(self, lifetime_seconds=3600, refresh_on=None):
        self.lifetime_seconds = lifetime_seconds
        self.refresh_on = refresh_on
        self.error = None
        self.requests = []

    def get_token_info(self, *scopes, options=None):
        if self.error:
            raise self.error
        self.requests.append((scopes, options))
        expires_on = int(time.time()) + self.lifetime_seconds
        return AccessTokenInfo(f"token-{len(self.requests)}", expires_on, refresh_on=self.refresh_on)
