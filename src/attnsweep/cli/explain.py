"""`attnsweep explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from attnsweep.base.errors import UserError

_MOST_LOG_BYTES = 1 << 28


def explain(
    log: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="A vLLM, SGLang or llama-server log, or - for standard input. Or a trace of vLLM's or "
            "SGLang's profiler, or a folder with one for each rank.",
        ),
    ],
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    other: Annotated[Path | None, Argument(help="A second trace, to compare with the first.")] = None,
) -> None:
    """Say what a server really ran or why it failed, or where the time of its steps went."""
    from attnsweep.profiling.trace_file import is_trace

    if other or is_trace(log):
        _explain_traces([log, other] if other else [log], json)
    else:
        _explain_log(log, json)


def _explain_traces(paths: list[Path], json: bool) -> None:
    from attnsweep.profiling.trace_steps import read_profile
    from attnsweep.report.pages.explain import trace_sections, traces_json
    from attnsweep.report.terminal import show

    traces = [(str(path), read_profile(path)) for path in paths]
    if json:
        print(traces_json(traces))
    else:
        show(trace_sections(traces))


def _explain_log(log: Path, json: bool) -> None:
    from attnsweep.base.redact import Redactor
    from attnsweep.base.textfile import read_piped_log, read_text
    from attnsweep.engines.explain import explain as read
    from attnsweep.logs.lines import Log, without_repeats
    from attnsweep.report.pages.explain import explanation_json, explanation_sections
    from attnsweep.report.terminal import show

    text = (
        read_piped_log(_MOST_LOG_BYTES) if str(log) == "-" else read_text(log, _MOST_LOG_BYTES, lenient=True)
    )
    lines = Log.parse(Redactor().secrets(without_repeats(text)))
    found = read(lines, log.name)
    if found.engine is None and found.failure is None:
        raise UserError(
            f"{log}: not a trace, and not the log of a vLLM, SGLang or llama.cpp server, and it shows no "
            "error. Is it compressed?"
        )
    if json:
        print(explanation_json(found))
    else:
        show(explanation_sections(found, str(log)))
