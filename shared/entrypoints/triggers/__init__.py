"""The handlers of the Azure Functions triggers. This module contains the application and the helpers that they share.

Each trigger type scales on separate instances, so no handler module imports another.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from shared.application import Application, start_telemetry
from shared.errors import RetryableError, describe_error_for_log
from shared.settings import Settings

INVOCATION_TIMEOUT_SECONDS = 20 * 60
"""The Functions host terminates the worker, with all its invocations, when one invocation exceeds 30 minutes."""

# Telemetry must start before any handler module imports FastAPI, which the Functions worker has patched.
start_telemetry()

# One instance per process. It reads settings and creates clients lazily.
app = Application(Settings(os.environ, is_hosted=True))


@contextmanager
def redact_errors() -> Iterator[None]:
    """Replace any exception with a `RetryableError` that contains no user data.

    The Functions host logs the exception that a handler raises, including its causes.
    """
    try:
        yield
    except Exception as error:
        raise RetryableError(describe_error_for_log(error)) from None
