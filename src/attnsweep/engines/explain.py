"""What any server's log says about that server."""

import msgspec

from attnsweep.base.errors import one_line
from attnsweep.engines.known import SERVERS, WORDINGS
from attnsweep.engines.parts import EvidenceReader
from attnsweep.engines.verify import verify
from attnsweep.logs.failures import diagnose, never_ready
from attnsweep.logs.lines import Log
from attnsweep.schema.evidence import Effective, Failure, Finding
from attnsweep.schema.notes import sentence

_WORST_FIRST = ("unready", "mismatch", "degraded", "unverified")


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    engine: str | None
    status: str
    asked: dict[str, str]
    effective: Effective
    findings: list[Finding]
    failure: Failure | None


def explain(log: Log, log_name: str) -> Explanation:
    for each in SERVERS:
        log = each.evidence.last_start(log)
    # Engines borrow from each other, and so may mention each other.
    started = (each for each in SERVERS if each.evidence.shows_start(log))
    engine = next(started, None) or next((each for each in SERVERS if each.evidence.recognises(log)), None)
    reader = engine.evidence if engine else EvidenceReader()
    asked, effective = reader.asked_in(log), reader.read_log(log)
    failure = diagnose(log, WORDINGS)
    findings = [
        f for f in verify(reader, asked, effective, log_name) if not failure or f.severity != "unverified"
    ]
    ran = {name: evidence.value for name, evidence in effective.items()}
    findings += [Finding("note", each.code, sentence(each)) for each in reader.caveats(ran, {})]
    severities: set[str] = {finding.severity for finding in findings}
    if not (shows_settings := effective.keys() - {"engine_version"}):
        severities.add("unverified")
    if not failure and (shows_settings or log.first(WORDINGS.starting)) and never_ready(log, WORDINGS):
        findings.insert(0, Finding("unverified", "ready", _never_ready(log, log_name)))
        severities.add("unready")
    if failure:
        status = "unsupported" if failure.unsupported else "failed"
    else:
        status = next((word for word in _WORST_FIRST if word in severities), "ok")
    return Explanation(
        engine=engine.name if engine else None,
        status=status,
        asked=asked,
        effective=effective,
        findings=findings,
        failure=failure,
    )


def _never_ready(log: Log, log_name: str) -> str:
    last = log.lines[-1]
    return (
        f"The server was never ready in this log, which ends with no error ({log_name} line {last.number}: "
        f'"{one_line(last.text, 120)}"). It may still be starting, it may have hung or been killed, or the '
        "log may be cut short. Its settings may have changed later in the start."
    )
