"""Whether a server got further, served, was stopped or died; the first error of a failure; what to try."""

import bisect
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attnsweep.base.errors import one_line
from attnsweep.logs import causes
from attnsweep.logs.causes import Cause, first_in
from attnsweep.logs.lines import Line, Log
from attnsweep.logs.tracebacks import LoggedError, logged_errors
from attnsweep.logs.wordings import Wordings
from attnsweep.schema.evidence import Failure

# When one rank is gone, the others end in these.
_FOLLOWS_A_DEATH = ("nccl", "engine_timeout")
# The first error of a death is near it. Reading no further keeps a log with a million errors quick.
_NEAR_LINES = 20_000


class _Blame(NamedTuple):
    line: Line
    cause: Cause


def diagnose(log: Log, words: Wordings, *, ended: bool = False) -> Failure | None:
    """Why the server died or never served, if it did. `ended` says that its process is known to be gone."""
    run = _last_run(log, words)
    if death := _death(run, words):
        blame: _Blame | None = _cause_of(death, run, log, words)
    else:
        blame = _last_error(_since_last_alive(run, words), words, has_served(log, words), ended)
    if blame is None:
        return None
    return Failure(
        kind=blame.cause.kind,
        cause=blame.cause.cause,
        advice=blame.cause.advice_for(log),
        quote=_quote(blame.line, log),
        line=blame.line.number,
        unsupported=blame.cause.unsupported,
    )


def _cause_of(death: Line, run: Log, log: Log, words: Wordings) -> _Blame:
    before = _since_last_alive(run.before(death.number), words).lines[-_NEAR_LINES:]
    errors = logged_errors(Log(before + log.after(death.number - 1).lines[:_NEAR_LINES]), words)
    earlier = _unsurvived(error for error in errors if error.lines[-1].number < death.number)
    later = [error for error in errors if error.lines[-1].number >= death.number]
    later = [error for error in later if death in error.lines or not error.is_survivable]
    if re.search(words.last_words, death.text):  # an echo, so the cause came before, or was flushed late
        blame = _first(earlier + later[:1]) or _first(later, _FOLLOWS_A_DEATH) or _plain_error(earlier)
    elif first_in(death.text, words.ends) or re.search(causes.WATCHDOG, death.text):
        # A process that is ending of an exception often aborts on its way out, or leaves its peers waiting.
        blame = _fatal(error for error in earlier if not error.is_failed_import) or _first(later)
    else:
        blame = _first(later[:1] + earlier + later[1:])
    return blame or _symptom(Log(before), words) or _unexplained(death, later, log, words)


def _unexplained(death: Line, errors: list[LoggedError], log: Log, words: Wordings) -> _Blame:
    said = (line for error in errors for line in error.messages if re.search(words.last_words, line.text))
    line = next(said, death)
    cause = next((each for each in words.unexplained if log.first(each.pattern)), causes.UNEXPLAINED)
    return _Blame(line, first_in(line.text, words.ends) or cause)


def _last_error(tail: Log, words: Wordings, served: bool, ended: bool) -> _Blame | None:
    """With no word of a death, a log has failed if it ends in an error that a server can't outlive."""
    errors = _unsurvived(logged_errors(Log(tail.lines[-_NEAR_LINES:]), words))
    if served and not ended:
        return _fatal(errors)
    is_last = ended or (bool(tail.lines) and tail.lines[-1].level == "error")
    return _first(errors) or _symptom(tail, words) or (_plain_error(errors) if is_last else None)


def _unsurvived(errors: Iterable[LoggedError]) -> list[LoggedError]:
    """A failed import comes last, since it is often of something optional."""
    return sorted((each for each in errors if not each.is_survivable), key=lambda each: each.is_failed_import)


def _fatal(errors: Iterable[LoggedError]) -> _Blame | None:
    """A known cause, or an exception with no level. One that has a level was caught."""
    blames = filter(None, map(_blame, errors))
    return next((each for each in blames if each.cause is not causes.UNKNOWN or not each.line.level), None)


def _first(errors: list[LoggedError], ignoring: tuple[str, ...] = ()) -> _Blame | None:
    return next((blame for blame in map(_blame, errors) if blame and blame.cause.kind not in ignoring), None)


def _blame(error: LoggedError) -> _Blame | None:
    for known in (error.words.causes, error.words.ends):
        for line in error.messages:
            if cause := first_in(line.text, known):
                return _Blame(line, cause)
    return _Blame(error.own_exception, causes.UNKNOWN) if error.own_exception else None


def _plain_error(errors: list[LoggedError]) -> _Blame | None:
    """A server that is not written in Python has no exceptions to show."""
    lines = (line for error in errors if not error.exceptions for line in error.messages)
    found = (
        line for line in lines if line.level == "error" or re.search(r"\berror loading|\berror: ", line.text)
    )
    return next((_Blame(line, causes.UNKNOWN) for line in found), None)


def _symptom(log: Log, words: Wordings) -> _Blame | None:
    lines = (line for line in log.lines if not line.is_harmless)
    found = (_Blame(line, cause) for line in lines if (cause := first_in(line.text, words.symptoms)))
    return next(found, None)


def _quote(line: Line, log: Log) -> str:
    """pydantic and C++ give the reason on the lines that follow."""
    following = [each.text for each in log.after(line.number).lines[:5]]
    if "validation error" in line.text:
        return one_line(" ".join([line.text, *following[:2]]), 240)
    reasons = [text for text in following if "what():" in text] if "terminate called" in line.text else []
    return one_line(" ".join([line.text, *reasons[:1]]), 240)


def has_served(log: Log, words: Wordings) -> bool:
    return log.first(rf'{words.ready}|{words.serving}|{words.stopped}| HTTP/1\.\d" 500') is not None


def never_ready(log: Log, words: Wordings) -> bool:
    """Something else in the log, such as a proxy, may have been ready before the server began to start."""
    began = log.first(words.starting)
    return not has_served(log.after(began.line.number) if began else log, words)


def latest_start(log: Log, restarts: Sequence[int], words: Wordings) -> Log:
    """The last server in the log, unless the log ends before it has served or failed, as in a crash loop.

    `restarts` are the numbers of the lines with which each but the first begins.
    """
    by_start = itertools.groupby(log.lines, lambda line: bisect.bisect(restarts, line.number))
    *earlier, last = [Log(list(lines)) for _, lines in by_start] or [log]
    if earlier and not (has_served(last, words) or diagnose(last, words)) and diagnose(earlier[-1], words):
        return earlier[-1]
    return last


def _last_run(log: Log, words: Wordings) -> Log:
    """From when the server came up, if it did, to when it was told to stop."""
    if ready := log.last(words.ready):
        log = log.after(ready.line.number - 1)
    served = log.first(f"{words.ready}|{words.serving}")
    signal = log.after(served.line.number).first(words.signalled) if served else None
    stops = [found.line.number for found in (log.first(words.stopped), signal) if found]
    log = log.before(min(stops)) if stops else log
    return _without_crashes_at_exit(log, words) if served else log


def _without_crashes_at_exit(log: Log, words: Wordings) -> Log:
    """Native threads often abort a process that is ending. Whatever made it end is logged before that."""
    if not (exiting := _since_last_alive(log, words).first(words.exiting)):
        return log
    noise = {found.line for found in log.find_all(f"{causes.CPP_ABORT}|{causes.SIGNAL}")}
    return Log([line for line in log.lines if line.number < exiting.line.number or line not in noise])


def _since_last_alive(log: Log, words: Wordings) -> Log:
    """What follows the last line that shows the server serving, or getting further with its start."""
    alive = log.last(f"{words.ready}|{words.serving}|{words.starting}")
    return log.after(alive.line.number) if alive else log


def _death(log: Log, words: Wordings) -> Line | None:
    """The first line to show that the server is dying."""
    false_alarms = {found.line for find in words.false_alarms for found in find(log)}
    lines = (found.line for found in log.find_all(f"{words.first_words}|{words.last_words}"))
    fatal = (line for line in lines if not line.is_harmless or re.search(words.never_harmless, line.text))
    return next((line for line in fatal if line not in false_alarms and "raise " not in line.text), None)
