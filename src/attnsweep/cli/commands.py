"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import attnsweep
from attnsweep.errors import ExitCode, UserError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

_MOST_LOG_BYTES = 1 << 28


def _print_version(asked: bool) -> None:
    if asked:
        print(f"attnsweep {attnsweep.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the fastest serving configuration, with proof of what ran, that it was right, and how sure."""


@app.command()
def run(
    runner: Annotated[str, Argument(help="A runner file, or the name of a shipped one.")],
    out: Annotated[Path | None, Option(help="The run folder. Naming it again resumes.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the runner.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Launch only these cells.")] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Stop cleanly within this time, such as 9m.")
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Set failed launches aside and make them again.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print each cell's command, and start nothing.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread the blocks over this Ray cluster, or `local`.")
    ] = None,
    ray_accelerator: Annotated[
        str | None, Option(metavar="TYPE", help="In a mixed cluster, use only such cards, as H100.")
    ] = None,
) -> None:
    """Run a sweep and write its report."""
    from attnsweep.suite.nodes import Node
    from attnsweep.sweep.budget import Budget

    time_limit = Budget(Node(budget, "--budget").seconds() if budget is not None else None)

    from attnsweep.cli.run import print_commands, run_and_report
    from attnsweep.suite.runner import load_runner, select_cells
    from attnsweep.sweep.job import Job

    loaded = load_runner(runner, settings or [])
    cells = select_cells(loaded.suite, only or [])
    if dry_run:
        print_commands(loaded, cells)
    elif out is None:
        raise UserError("give --out, the folder for the results, or --dry-run.")
    else:
        raise typer.Exit(
            run_and_report(Job(loaded, cells, out, time_limit, retry_failed), ray, ray_accelerator)
        )


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)
def load(context: typer.Context) -> None:
    """Measure a running server, with the flags of `vllm bench serve`."""
    from attnsweep.cli.load import load as measure

    raise typer.Exit(measure(context.args))


@app.command()
def report(
    folders: Annotated[
        list[Path], Argument(help="Run folders, a folder of them, or folders of `vllm bench serve` results.")
    ],
    out: Annotated[Path | None, Option(help="Where to write. Default: the one folder given.")] = None,
    gpu_price: Annotated[
        float | None, Option(min=0, help="The price of a GPU-hour, for cost per token.")
    ] = None,
) -> None:
    """Rebuild tables, plots and pages from stored results."""
    from attnsweep.report.build import write_report, write_reports
    from attnsweep.report.terminal import show
    from attnsweep.sources import open_results, runs_inside

    sources = [source for folder in folders for source in runs_inside(folder) or [folder]]
    every = [open_results(source) for source in sources]
    every = [dataclasses.replace(results, gpu_price=gpu_price or results.gpu_price) for results in every]
    if out is None and (len(folders) > 1 or every[0].imported):
        raise UserError(
            "give --out: a report is written in place only for one run folder, or one folder of them."
        )
    out = out or folders[0]
    show(write_report(every[0], out) if sources == folders[:1] else write_reports(every, out))
    print(f"\nReport: {out / 'index.html'}")


@app.command()
def kernels(
    out: Annotated[Path, Option(help="Where to write kernels.csv. A run folder gives its model and shapes.")],
    runner: Annotated[str | None, Option(help="Take the model and shapes from this runner.")] = None,
    model: Annotated[str | None, Option(help="Take head shapes from this model's config.")] = None,
    kernel: Annotated[list[str] | None, Option(help="Time only this kernel.")] = None,
    phase: Annotated[list[str] | None, Option(help="Only decode, verify or prefill.")] = None,
) -> None:
    """Check and time the attention kernels that vLLM calls."""
    from attnsweep.kernels.run import run_kernels, suite_for
    from attnsweep.report.build import write_report
    from attnsweep.report.sections.kernels import untimed
    from attnsweep.sources import open_results
    from attnsweep.sweep.progress import Display

    rows = run_kernels(out, suite_for(out, runner), model, kernel or [], phase or [], Display().say)
    write_report(open_results(out), out)
    print("\n".join([*untimed(rows), f"Report: {out / 'index.html'}"]))
    raise typer.Exit(
        ExitCode.FAILED if any(row.status in ("wrong", "failed") for row in rows) else ExitCode.FINE
    )


@app.command()
def gate(
    baseline: Annotated[
        str, Argument(help="DIR or DIR:AXIS=VALUE. Alone: a run whose runner sets gate.axis.")
    ],
    candidate: Annotated[str | None, Argument(help="DIR or DIR:AXIS=VALUE.")] = None,
    metric: Annotated[list[str] | None, Option(help="A metric to compare, in place of the runner's.")] = None,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="[METRIC=]PERCENT", help="The least change that is a regression. Default: 3%."),
    ] = None,
    tolerance: Annotated[
        str | None, Option(metavar="PERCENT", help="A pass rules out this much. Default: 10%.")
    ] = None,
    drift: Annotated[
        str | None,
        Option(
            metavar="PERCENT", help="Allowed to a stored baseline. Default: 1%, or 3% from another machine."
        ),
    ] = None,
    limit: Annotated[
        list[str] | None, Option(metavar="METRIC=VALUE", help="An absolute limit, such as p99_ttft_ms=500.")
    ] = None,
    markdown: Annotated[Path | None, Option(help="Write the verdict as Markdown.")] = None,
    json: Annotated[Path | None, Option(help="Write the verdict as JSON.")] = None,
    junit: Annotated[Path | None, Option(help="Write the verdict as JUnit XML.")] = None,
) -> None:
    """Hold a candidate against a baseline. Exit 0: pass; 1: fail; 2: not comparable; 3: too noisy to tell."""
    from attnsweep.gating import Side, gate_folders, rules_from_flags
    from attnsweep.report.document import to_markdown
    from attnsweep.report.terminal import show
    from attnsweep.report.verdict import to_json, to_junit, verdict_sections
    from attnsweep.store.files import write_file

    flags = rules_from_flags(metric or [], threshold or [], limit or [], tolerance=tolerance, drift=drift)
    verdict = gate_folders(Side.parse(baseline), None if candidate is None else Side.parse(candidate), flags)
    sections = verdict_sections(verdict)
    show(sections)
    for path, content in (
        (markdown, to_markdown(sections)),
        (json, to_json(verdict)),
        (junit, to_junit(verdict)),
    ):
        if path:
            write_file(path, content)
    raise typer.Exit(verdict.exit_code)


@app.command()
def explain(
    log: Annotated[Path, Argument(help="A vLLM or llama-server log, or - for standard input.")],
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say what a server really ran, or why it failed."""
    from attnsweep.engines.evidence import Log
    from attnsweep.engines.explain import explain as read
    from attnsweep.redact import Redactor
    from attnsweep.report.explanation import explanation_json, explanation_sections
    from attnsweep.report.terminal import show
    from attnsweep.textfile import read_text

    text = (
        sys.stdin.buffer.read().decode(errors="replace")
        if str(log) == "-"
        else read_text(log, _MOST_LOG_BYTES, lenient=True)
    )
    found = read(Log.parse(Redactor().secrets(text)), log.name)
    if found.engine is None and found.failure is None:
        raise UserError(f"{log}: not the log of a vLLM or llama.cpp server, and it shows no error.")
    if json:
        print(explanation_json(found))
    else:
        show(explanation_sections(found, str(log)))


@app.command()
def doctor() -> None:
    """Say what this machine can run, and how to get what is missing."""
    from attnsweep.doctor import examine
    from attnsweep.report.document import Bullets, Section, Table
    from attnsweep.report.terminal import show

    facts, conclusions = examine()
    table = Table(
        ["", "found", "what to do"],
        [[fact.subject, fact.found or "missing", fact.advice] for fact in facts],
        3,
    )
    show([Section("This machine", [table, Bullets(conclusions)])])
