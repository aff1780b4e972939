"""The handler of the timer that runs Cosmos DB sources."""

import logging

from shared import metrics
from shared.common.time import Deadline
from shared.entrypoints.triggers import INVOCATION_TIMEOUT_SECONDS, app, redact_errors
from shared.errors import redact_sensitive

log = logging.getLogger(__name__)


@redact_errors()
def handle_source_timer() -> None:
    """Run the sources that are due, and record a metric and a log entry for each run."""
    service = app.create_source_service()
    deadline = Deadline.from_timeout(app.clock, INVOCATION_TIMEOUT_SECONDS)
    for pipeline_name, result in service.run_due_sources(deadline):
        metrics.SOURCE_RUN_COUNTER.record(document=pipeline_name, outcome=result.status)
        if result.status == "failed":
            level = logging.ERROR
        elif result.rejected:
            level = logging.WARNING
        else:
            level = logging.INFO
        log.log(
            level,
            "Source %r is %s: %d documents read, %d delivered, %d dead letters. %s",
            pipeline_name,
            result.status,
            result.read,
            result.delivered,
            result.rejected,
            redact_sensitive(result.reason or "").replace("\n", " "),
            extra={"document": pipeline_name, "outcome": result.status},
        )
