"""SGLang's profiler: turning it on, and how its traces mark a step."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attnsweep.client.target import Target
from attnsweep.engines.sglang.in_server.attnsweep_plugin import PROFILE_PREFIX
from attnsweep.logs.lines import Log
from attnsweep.schema.profile import GraphLimit, ProfiledStep
from attnsweep.schema.suite import Setup

_CALL_S = 45.0  # the scheduler answers nothing while it writes a trace
# A draft model's steps are left out, so that they fall into the target's step before them.
_STEP = re.compile(r"step\[(DECODE|(?:TARGET_)?VERIFY|EXTEND|MIXED)((?: \w+=\d{1,18})+)\]")
END_OF_SAMPLING = re.compile(r"(?i).*(verify_?tree_?greedy|tree_?speculative_?sampling|chain_speculative)")
PREFILLS_ALONE = True


def obstacle(setup: Setup, versions: Mapping[str, str]) -> str | None:
    return None


def equipment(folder: Path, are_kept: bool) -> tuple[dict[str, Any], dict[str, str]]:
    return {}, {"SGLANG_TORCH_PROFILER_DIR": str(folder)}


def start(target: Target, skipped_steps: int, steps: int) -> None:
    bounds = {"profile_prefix": PROFILE_PREFIX, "start_step": skipped_steps + 1, "num_steps": steps}
    detail = {"with_stack": False, "record_shapes": False, "detailed_annotations": True}
    target.call("/start_profile", bounds | detail, _CALL_S)


def stop(target: Target) -> None:
    target.call("/stop_profile", {}, _CALL_S)


def graph_limit(log: Log) -> GraphLimit | None:
    found = log.first(r"Capture target prefill CUDA graph begin\..* num_tokens=\[([\d, ]+)\]")
    if not found:
        return None
    return GraphLimit(tokens=max(map(int, found.match[1].split(","))), setting="--cuda-graph-max-bs-prefill")


def marked_step(annotation: str) -> ProfiledStep | None:
    if not (found := _STEP.match(annotation)):
        return None
    counts = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", found[2])}
    requests = counts.get("bs", 0)
    prompts = counts.get("c", requests) if found[1] in ("EXTEND", "MIXED") else 0
    return ProfiledStep(
        prompts=prompts,
        prompt_tokens=counts.get("c_sq", counts.get("toks", 0)),
        replies=requests - prompts,
        reply_tokens=counts.get("g_sq", requests - prompts),
        context_tokens=counts.get("g_sk"),
        us={},
    )
