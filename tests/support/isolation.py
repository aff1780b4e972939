"""An autouse fixture that isolates tests from Azure: it clears settings, and forbids credentials and remote hosts."""

import os
import socket

import azure.identity
import pytest

APP_SETTING_PREFIXES = (
    "ADMIN_KEY",
    "ADT_",
    "ADX_",
    "AZURE",
    "COSMOS_",
    "EVENTHUB",
    "IOTHUB_",
    "SECRETS_KEY",
    "STORAGE",
)
HOST_SETTING_PREFIXES = ("APPLICATIONINSIGHTS_", "FUNCTIONS_", "TWINMAPPER_", "WEBSITE_")
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


@pytest.fixture(autouse=True)
def isolation_violations():
    """The violations so far. Teardown checks the list too, because a thread may have swallowed the failure."""
    violations = []

    def report_violation(action):
        violations.append(action)
        pytest.fail(f"A test may not {action}.")

    # Separate from the `monkeypatch` fixture, which a test may undo.
    with pytest.MonkeyPatch.context() as patch:
        _clear_settings(patch)
        _forbid_credentials(patch, report_violation)
        _forbid_network(patch, report_violation)
        yield violations
    assert not violations


def _clear_settings(patch):
    for name in list(os.environ):
        if name.upper().startswith(APP_SETTING_PREFIXES + HOST_SETTING_PREFIXES):
            patch.delenv(name)
    patch.setenv("no_proxy", ",".join([*LOOPBACK_HOSTS, os.environ.get("no_proxy", "")]).rstrip(","))


def _forbid_credentials(patch, report_violation):
    for name in azure.identity.__all__:
        if name.endswith("Credential"):
            patch.setattr(
                getattr(azure.identity, name), "__init__", lambda *_, name=name, **__: report_violation(f"build {name}")
            )


def _forbid_network(patch, report_violation):
    def install_guard(owner, name, get_host):
        """Wrap the function `name` of `owner`. `get_host` extracts the host from the call's arguments."""
        original_function = getattr(owner, name)

        def call_if_loopback(*args, **kwargs):
            host = get_host(*args, **kwargs)
            if host is not None and host not in LOOPBACK_HOSTS:
                report_violation(f"reach {host}")
            return original_function(*args, **kwargs)

        patch.setattr(owner, name, call_if_loopback)

    install_guard(socket, "getaddrinfo", lambda host, *_, **__: host)
    for name in ("connect", "connect_ex"):
        install_guard(socket.socket, name, lambda _, address: address[0] if isinstance(address, tuple) else None)
