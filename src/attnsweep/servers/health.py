"""Noticing that a server has let a launch down, and naming the cause."""

import signal

from msgspec.structs import replace

from attnsweep.client.target import CallError, Target
from attnsweep.engines.known import WORDINGS
from attnsweep.logs.causes import first_in
from attnsweep.logs.failures import diagnose
from attnsweep.logs.lines import Log
from attnsweep.schema.evidence import LACKING, Failure
from attnsweep.schema.requests import Measurement
from attnsweep.servers.server import Server


class ServerError(Exception):
    """The server let the launch down. The fields are those of a Failure."""

    def __init__(self, kind: str, cause: str, advice: str = "") -> None:
        super().__init__(kind, cause, advice)
        self.kind, self.cause, self.advice = kind, cause, advice


def is_ready(server: Server, target: Target, waited_s: float, timeout_s: float) -> bool:
    """Raises ServerError once it never will be."""
    if server.exit_code() is not None:
        raise ServerError("crashed", "The server ended before it was ready")
    try:
        target.call("/health", timeout_s=2)
    except CallError as error:
        if error.status in (404, 405, 501) and _lists_models(target):
            return True
    else:
        return True
    if waited_s > timeout_s:
        cause = f"The server was not healthy {timeout_s:g} s after it was started"
        raise ServerError("start_timeout", cause, "If it needs longer, raise `timeouts.start`.")
    return False


def _lists_models(target: Target) -> bool:
    """For a server with no /health. One that has neither route is ready when it answers at all."""
    try:
        target.call("/v1/models", timeout_s=2)
    except CallError as error:
        return error.status in (404, 405, 501)
    return True


def check_served(server: Server, measurement: Measurement, during: str) -> None:
    errors = [record.error for record in measurement.records if record.error]
    stalls = [record.error for record in measurement.records if record.stalled]
    if server.exit_code(wait_s=0.5 if errors else 0) is not None:
        raise ServerError("crashed", f"The server died during {during}")
    if measurement.gave_up or len(stalls) == len(measurement.records):
        stalls += [record.error for record in measurement.untimed if record.stalled]
        raise ServerError(
            "stalled",
            f"During {during} the server {stalls[0]}",
            "If it is only slow, raise `timeouts.stall`.",
        )
    if len(errors) == len(measurement.records):
        raise ServerError("requests_failed", f"Every request of {during} failed: {errors[0]}")


def failure_of(error: ServerError, log: Log, exit_code: int | None, was_ready: bool) -> Failure:
    kind, cause, advice = error.kind, error.cause, error.advice
    logged = diagnose(log, WORDINGS, ended=exit_code is not None)
    if logged and logged.kind not in ("unknown", "engine_dead"):
        return replace(logged, unsupported=logged.unsupported and not was_ready)
    if answered := first_in(cause, (*WORDINGS.causes, *WORDINGS.symptoms)):
        kind, advice = answered.kind, f"{answered.cause}. {answered.advice_for(log)}"
    # A server may kill itself once one of its processes has failed, and then it has said why.
    killed_itself = exit_code == -signal.SIGKILL and logged and logged.kind == "unknown"
    if exit_code is not None and not killed_itself:
        killed = exit_code < 0 and signal.strsignal(-exit_code)
        cause += f" ({killed.lower()})" if killed else f" (exit code {exit_code})"
        if exit_code == -signal.SIGKILL:
            advice = "The kernel does that when the host runs out of memory."
    return Failure(
        kind=kind,
        cause=cause,
        advice=advice,
        quote=logged.quote if logged else "",
        line=logged.line if logged else None,
        unsupported=kind == LACKING,
    )
