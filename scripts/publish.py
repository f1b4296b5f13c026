"""`make publish`: the published runs for this GPU and release of vLLM, and then the site.

The same command goes on where it stopped. docs/publishing.md says more.
"""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attnsweep.base.errors import ExitCode, UserError, naming, suggest
from attnsweep.base.programs import package_versions
from attnsweep.base.text import clock
from attnsweep.cli import exit_after
from attnsweep.cli.refusals import refuse_the_folder, refuse_the_place
from attnsweep.cli.report import report
from attnsweep.cli.run import budget_of
from attnsweep.cli.run_sweep import has_failed, run_and_report, runner_for, tune_and_report
from attnsweep.config.runner import load_runner
from attnsweep.engines.vllm.host import find_vllm
from attnsweep.engines.vllm.release import numbers
from attnsweep.engines.vllm.tested import NEWEST, RELEASES
from attnsweep.machine.gpu import Cards
from attnsweep.measuring.inputs import prepare
from attnsweep.results.sources import open_results
from attnsweep.store.folder import SCREENING, is_run, is_tuning, open_run
from attnsweep.sweep.budget import Budget
from attnsweep.sweep.job import Job
from attnsweep.sweep.outline import time_left_s
from attnsweep.sweep.places import HERE
from attnsweep.tune.folder import open_standings, refuse_other_tuning
from attnsweep.tune.planner import for_tuning, tune, tuning_forecast

ROOT = Path(__file__).parents[1]
COMPARISON = {
    "matrix": "fp8-backends",
    "frontier": "frontier",
    "speculation": "speculation",
    "accuracy": "fp8-accuracy",
}
RUNNERS = COMPARISON | {
    "releases": str(ROOT / "benchmarks" / "releases.yaml"),
    "tune": "tune",
    "engines": "engines",
}
_AXIS_OF_BUILDS = {"releases": "version", "engines": "engine"}
_SUPPOSED_GPU = "NVIDIA H100 80GB HBM3"


class Step(NamedTuple):
    name: str
    job: Job
    left_s: float  # by the forecast, and 0 if its folder is finished


def main(arguments: Sequence[str] | None = None) -> ExitCode:
    asked = _parser().parse_args(arguments)
    budget, (gpu, release) = budget_of(asked.budget), _host(asked.dry_run)
    for name in [*asked.runs, *(run for run, _ in map(_aimed, asked.set) if run)]:
        if name not in RUNNERS:
            raise UserError(f"there is no published run called '{name}'. {suggest(name, RUNNERS)}")
    steps = []
    for name in (name for name in RUNNERS if name in (asked.runs or RUNNERS)):
        out = asked.out / f"{_short(gpu)}-{release}-{name}"
        settings = _builds(name, release, out)
        settings += [setting for run, setting in map(_aimed, asked.set) if run in (None, name)]
        with naming(name):
            steps.append(_step(name, settings, out, gpu, budget))
    print("\n".join(_plan(steps)), flush=True)
    if asked.dry_run:
        return ExitCode.FINE
    for at, step in enumerate(step for step in steps if step.left_s):
        # A block that is cut short is made again if the next host is another one.
        if at and step.left_s > budget.left_s():
            print(f"\nThe budget has no room for {step.name}. The same command goes on with it.")
            return ExitCode.INCONCLUSIVE
        if code := _make(step):
            print(f"\nStopped at {step.name}, in {step.job.out}. The same command goes on from there.")
            return code
    report([asked.out])
    return ExitCode.FINE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Make the published runs, and then the site.")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"Only these, of {', '.join(RUNNERS)}.")
    parser.add_argument("--out", type=Path, default=ROOT / "reports", help="The site's folder.")
    parser.add_argument("--budget", metavar="TIME", help="Stop measuring after this time, such as 28m.")
    parser.add_argument("--dry-run", action="store_true", help="Print the forecasts, and start nothing.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="[RUN:]KEY=VALUE", help="Change a key of the runners."
    )
    return parser


def _aimed(setting: str) -> tuple[str | None, str]:
    """The run that a setting is for, if it names one, and the setting."""
    found = re.fullmatch(r"(?s)([\w-]+):(.*)", setting)
    return (found[1], found[2]) if found else (None, setting)


def _host(is_dry_run: bool) -> tuple[str, str]:
    """Its GPU and its release of vLLM. A dry run supposes those that it lacks."""
    executable = find_vllm(None)
    release = package_versions(executable, ("vllm",)).get("vllm") if executable else None
    gpu = next(iter(Cards().names), None)
    if not (is_dry_run or (gpu and release)):
        raise UserError(
            "publishing needs an NVIDIA GPU and vLLM. Without them, --dry-run prints the forecasts, and "
            "`make figures` rebuilds the site from the stored runs."
        )
    return gpu or _SUPPOSED_GPU, (release or _first_of(NEWEST)).partition("+")[0]


def _first_of(release: tuple[int, ...]) -> str:
    return ".".join(map(str, (*release, 0)))


def _builds(name: str, release: str, out: Path) -> list[str]:
    """A run that has begun keeps its own, since an offline host names them by their programs."""
    if (axis := _AXIS_OF_BUILDS.get(name)) and is_run(out) and (stored := out / "runner.yaml").is_file():
        begun = load_runner(str(stored)).document.get("matrix", {})
        return [f"matrix.{axis}={json.dumps(begun[axis])}"] if axis in begun else []
    return [f"matrix.version=[{_before(release)}, {release}]"] if name == "releases" else []


def _before(release: str) -> str:
    if not (earlier := [each for each in RELEASES if each < numbers(release)]):
        raise UserError(f"attnsweep knows no release before vLLM {release}. Name the other runs.")
    return _first_of(earlier[-1])


def _short(gpu: str) -> str:
    """Such as h100."""
    words = re.findall(r"[a-z0-9]+", gpu.lower())
    return next((word for word in words if re.search(r"\d", word)), "-".join(words))


def _step(name: str, settings: list[str], out: Path, gpu: str, budget: Budget) -> Step:
    """Whatever would refuse it does so here, before any GPU time is spent."""
    stored = out / SCREENING if is_tuning(out) else out
    launches = open_run(stored).launches if is_run(stored) else []
    if other := {each.launch.machine.gpu for each in launches} - {gpu, None}:
        raise UserError(f"{out} was measured on {other.pop()}, and this is {gpu}. Choose another --out.")
    runner = runner_for(RUNNERS[name], settings, out)
    # Unlike the budget of `attnsweep run`, this one is not to be used up on further launches.
    runner = for_tuning(runner, None) if name == "tune" else runner.asking_for(runner.suite.cells)
    job = Job(runner, runner.suite.cells, out, budget, retry_failed=True)
    inputs = prepare(runner, job.launched)
    if name == "tune":
        refuse_other_tuning(out, job.suite, job.redactor())
        return Step(name, job, 0.0 if _is_tuned(job) else tuning_forecast(job.suite, inputs, job.cells)[0])
    refuse_the_folder(job, out)
    if not (left_s := time_left_s(job, inputs)) and has_failed(open_results(out), job.cells):
        raise UserError(
            f"a configuration in {out} failed its checks. See its report, and remove it to try again."
        )
    if left_s:
        refuse_the_place(runner, job.cells)
    return Step(name, job, left_s)


def _is_tuned(job: Job) -> bool:
    unhurried = replace(job, budget=Budget(None), retry_failed=False)
    is_chosen = is_tuning(job.out) and open_standings(job.out).leader
    return bool(is_chosen) and not any(tune(unhurried, lambda _: None))


def _make(step: Step) -> ExitCode:
    print(f"\n{step.name}: {step.job.out}", flush=True)
    step.job.budget.lap_s()  # so that a run's wall time is its own
    if step.name != "tune":
        return run_and_report(step.job)
    tune_and_report(step.job, float("inf"), HERE)
    return ExitCode.FINE if _is_tuned(step.job) else ExitCode.INCONCLUSIVE


def _plan(steps: list[Step]) -> list[str]:
    width = max(len(str(step.job.out)) for step in steps)
    lines = [
        f"{step.job.out!s:{width}}  {clock(step.left_s) if step.left_s else 'finished'}" for step in steps
    ]
    comparison_s = sum(step.left_s for step in steps if step.name in COMPARISON)
    return [
        *lines,
        f"Forecast: {clock(sum(step.left_s for step in steps))} of GPU time in all, of which "
        f"{clock(comparison_s)} for the comparison ({', '.join(COMPARISON)}).",
        "It supposes an H100, and for tune a clear winner. On a slow host, starts take twice as long.",
    ]


if __name__ == "__main__":
    exit_after(main)
