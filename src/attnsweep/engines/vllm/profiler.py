"""vLLM's profiler: turning it on, and how its traces mark a step."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attnsweep.client.target import Target
from attnsweep.logs.lines import Log
from attnsweep.schema.profile import GraphLimit, ProfiledStep
from attnsweep.schema.suite import Setup

_FLAG = "--profiler-config"
_OLDEST = (0, 35)  # known to take each profile's bounds with the call that starts it
_START_S = 15.0
_STOP_S = 45.0  # the call waits until the trace is written
_COUNTS = r"_(\d{1,12})\((?:sq)?(\d{1,12})(?:sk(\d{1,15}))?\w*\)"
_STEP = re.compile(rf"execute(?:_\d+)?_context{_COUNTS}_generation{_COUNTS}")
# The last kernel of the target model's sampling, in either model runner. What follows in a step is the
# drafter's, whose kernels have the same names as the target's.
END_OF_SAMPLING = re.compile(r"^(_post_update_kernel|rejection_(greedy|random)_sample_kernel)$")
PREFILLS_ALONE = False


def obstacle(setup: Setup, versions: Mapping[str, str]) -> str | None:
    if _FLAG in setup.args:
        return f"the runner gives its own {_FLAG}"
    release = re.match(r"(\d+)\.(\d+)", version := versions.get("vllm", ""))
    if release and (int(release[1]), int(release[2])) < _OLDEST:
        return f"profiles need vLLM {_OLDEST[0]}.{_OLDEST[1]} or later, and this is {version}"
    return None


def equipment(folder: Path, are_kept: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """They are no part of the compile cache's key, and record nothing until a profile is started."""
    return {
        _FLAG: {
            "profiler": "torch",
            "torch_profiler_dir": str(folder),
            "torch_profiler_with_stack": False,
            "torch_profiler_use_gzip": are_kept,  # it takes a second for every 16 MB
            "torch_profiler_dump_cuda_time_total": False,  # a table that is slow to make
            "ignore_frontend": True,
            "detailed_trace_annotation": True,
        }
    }, {}


def start(target: Target, skipped_steps: int, steps: int) -> None:
    target.call("/start_profile", {"delay_iterations": skipped_steps, "max_iterations": steps}, _START_S)


def stop(target: Target) -> None:
    """Needed even when the profiler has stopped by itself: until then, another start is refused."""
    target.call("/stop_profile", {}, _STOP_S)


def graph_limit(log: Log) -> GraphLimit | None:
    found = log.last(r"'max_cudagraph_capture_size': ([1-9]\d*)")
    return GraphLimit(tokens=int(found.match[1]), setting="--max-cudagraph-capture-size") if found else None


def marked_step(annotation: str) -> ProfiledStep | None:
    if not (found := _STEP.match(annotation)):
        return None
    return ProfiledStep(
        prompts=int(found[1]),
        prompt_tokens=int(found[2]),
        replies=int(found[4]),
        reply_tokens=int(found[5]),
        context_tokens=int(found[6]) if found[6] else None,
        us={},
    )
