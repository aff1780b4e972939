"""Tests of endpoint validation, the shared credential and its token cache."""

import threading
from concurrent.futures import ThreadPoolExecutor

import azure.identity
import pytest

from shared.adapters.azure.auth import get_credential, is_emulator
from shared.adapters.azure.token_cache import CachingCredential
from shared.errors import ConfigurationError
from tests.adapters.azure.credentials import FakeCredential


@pytest.mark.parametrize("url", ["http://127.0.0.1:10000/account", "http://localhost:8081", "HTTP://[::1]:1"])
def test_is_emulator_true_for_http_on_loopback(url):
    assert is_emulator(url)


def test_is_emulator_false_for_https():
    assert not is_emulator("https://plant.example")


@pytest.mark.parametrize(
    "url",
    [
        "http://plant.example/?sig=secret",
        "http://localhost.example",
        "http://secret@localhost",
        "secret",
        "http://[",
        "",
    ],
)
def test_is_emulator_rejects_other_urls_without_quoting_them(url):
    with pytest.raises(ConfigurationError, match="https://") as exc_info:
        is_emulator(url)
    assert "secret" not in str(exc_info.value)


def test_get_credential_creates_one_credential_for_configured_client_id(monkeypatch, request):
    request.addfinalizer(get_credential.cache_clear)
    credentials_by_client_id = {"the-app": FakeCredential()}
    monkeypatch.setattr(
        azure.identity,
        "DefaultAzureCredential",
        lambda managed_identity_client_id: credentials_by_client_id[managed_identity_client_id],
    )
    monkeypatch.setenv("AZURE_CLIENT_ID", "the-app")
    assert [get_credential().get_token("adx").token for _ in range(2)] == ["token-1", "token-1"]
    assert get_credential() is get_credential()


def test_token_cache_separates_scopes_tenants_and_cae():
    cache = CachingCredential(FakeCredential())
    requests = [("adx", {}), ("adt", {}), ("adx", {"tenant_id": "other"}), ("adx", {"enable_cae": True})]
    expected = ["token-1", "token-2", "token-3", "token-4"]

    assert [cache.get_token(scope, **options).token for scope, options in requests] == expected
    assert [cache.get_token_info(scope, options=options).token for scope, options in requests] == expected


@pytest.mark.parametrize("options", [{"lifetime_seconds": 299}, {"refresh_on": 1}])
def test_token_cache_refreshes_before_expiry(options):
    cache = CachingCredential(FakeCredential(**options))

    assert [cache.get_token("adx").token for _ in range(2)] == ["token-1", "token-2"]


def test_token_cache_replaces_token_after_claims_challenge():
    credential = FakeCredential()
    cache = CachingCredential(credential)

    actual = [cache.get_token("adx", claims=claims).token for claims in (None, "challenge", None)]

    assert actual == ["token-1", "token-2", "token-2"]
    assert credential.requests[1] == (("adx",), {"claims": "challenge"})


def test_token_cache_blocks_only_same_scope_during_refresh():
    started = threading.Event()
    released = threading.Event()

    class BlockingCredential(FakeCredential):
        def get_token_info(self, *scopes, options=None):
            if scopes == ("adx",):
                started.set()
                assert released.wait(20)
            return super().get_token_info(*scopes, options=options)

    cache = CachingCredential(BlockingCredential())
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(cache.get_token, "adx") for _ in range(8)]
        assert started.wait(20)
        assert cache.get_token("adt").token == "token-1"
        released.set()

    assert {future.result().token for future in futures} == {"token-2"}


def test_token_cache_returns_unexpired_token_when_refresh_fails():
    credential = FakeCredential(refresh_on=1)
    cache = CachingCredential(credential)
    cache.get_token("adx")
    credential.error = TimeoutError()

    assert cache.get_token("adx").token == "token-1"
    with pytest.raises(TimeoutError):
        cache.get_token("adx", claims="challenge")


def test_token_cache_raises_when_token_expired_and_refresh_fails():
    credential = FakeCredential(lifetime_seconds=-1)
    cache = CachingCredential(credential)
    cache.get_token("adx")
    credential.error = TimeoutError()

    with pytest.raises(TimeoutError):
        cache.get_token("adx")
