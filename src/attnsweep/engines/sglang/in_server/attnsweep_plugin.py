"""Runs inside SGLang's scheduler, for what its API lacks. It changes no step of the model.

It runs under SGLang's own Python, so it imports nothing of attnsweep. SGLang finds it by the entry point in
the folder beside it.
"""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

FORCED = "attnsweep_tokens"  # among a request's custom_params
PROFILE_PREFIX = "attnsweep"
_SURE_LOGIT = 1e4

Original = Callable[..., Any]


def _forced(batch: Any, lengths: Any) -> Any:
    """The token that must follow a sequence of each length, or -1. None if no request is forced.

    `lengths` has a row for each request. The host's own counts lag a step behind, so they won't do.
    """
    given = [(request.sampling_params.custom_params or {}).get(FORCED) for request in batch.reqs]
    if not any(given):
        return None
    width = max(len(tokens or ()) for tokens in given) + 1
    table = lengths.new_tensor([[*(tokens or ()), *[-1] * (width - len(tokens or ()))] for tokens in given])
    at = lengths - lengths.new_tensor([[len(request.origin_input_ids)] for request in batch.reqs])
    # A chunk that ends inside its prompt has no next token, and gets the last column.
    return table.gather(1, at.masked_fill((at < 0) | (at >= width), width - 1).long()).flatten().long()


def _has_forced(batch: Any) -> bool:
    return batch is not None and any(request.sampling_params.custom_params for request in batch.reqs)


def _step(original: Original, worker: Any, batch: Any = None, *more: Any, **options: Any) -> Any:
    """Replaces the sampled token. Greedy sampling leaves the logits as the model gave them."""
    result = original(worker, batch, *more, **options)
    if not _has_forced(batch) or result.next_token_ids is None:
        return result
    if (tokens := _forced(batch, batch.seq_lens[:, None])) is not None:
        output, sampled = result.logits_output, result.next_token_ids
        result.next_token_ids = tokens.where(tokens >= 0, sampled.long()).to(sampled.dtype)
        if batch.return_logprob:
            own = output.next_token_logits.log_softmax(-1).gather(1, tokens.clamp(min=0)[:, None]).flatten()
            output.next_token_logprobs = own.where(tokens >= 0, output.next_token_logprobs)
    return result


def _verify(
    original: Original, verify_input: Any, batch: Any, logits_output: Any, *more: Any, **options: Any
) -> Any:
    """Has a draft accepted only where it is the forced token. Log-probabilities are taken afterwards."""
    tokens, logits = None, logits_output.next_token_logits
    if _has_forced(batch):
        positions = verify_input.positions[: len(batch.reqs) * verify_input.draft_token_num]
        tokens = _forced(batch, positions.view(len(batch.reqs), -1) + 1)
    if tokens is None:
        return original(verify_input, batch, logits_output, *more, **options)
    columns = tokens.clamp(min=0)[:, None]
    true = logits.gather(1, columns)
    logits.scatter_(1, columns, true.masked_fill(tokens[:, None] >= 0, _SURE_LOGIT))
    verdict = original(verify_input, batch, logits_output, *more, **options)
    logits.scatter_(1, columns, true)
    return verdict


def _simulate(original: Original, *, predict: Any, target_predict: Any, **options: Any) -> Any:
    """Gives the model's own tokens, and not always token 100.

    That is half a character in most vocabularies, so the detokenizer would redo the whole reply at each step.
    """
    accepted = original(predict=predict, target_predict=target_predict, **options)
    if target_predict is not None and options.get("simulate_acc_token_mode") == "fixed":
        predict.copy_(target_predict.reshape(predict.shape))
    return accepted


@functools.cache
def _counters() -> list[Any]:
    from prometheus_client import Counter

    return [
        Counter(f"attnsweep:sglang_{name}", name) for name in ("drafts", "draft_tokens", "accepted_tokens")
    ]


def _count(
    original: Original, reporter: Any, bs: int, num_correct_drafts: int, *more: Any, **options: Any
) -> Any:
    from sglang.srt.runtime_context import get_spec

    spec = get_spec()
    # An adaptive server changes the length of its drafts, which can't be told here.
    if reporter.is_stats_logging_rank and not spec.speculative_adaptive:
        amounts = bs, bs * (spec.speculative_num_draft_tokens - 1), num_correct_drafts
        for counter, amount in zip(_counters(), amounts, strict=True):
            counter.inc(amount)
    return original(reporter, bs, num_correct_drafts, *more, **options)


def _profile(original: Original, manager: Any, recv_req: Any) -> Any:
    """Counts attnsweep's first step from now, and lets it stop a profile that has stopped by itself."""
    from sglang.srt.managers.io_struct import ProfileReqOutput, ProfileReqType

    if recv_req.req_type == ProfileReqType.START_PROFILE:
        if recv_req.profile_prefix == PROFILE_PREFIX:
            recv_req.start_step += manager.get_forward_ct()
    elif not manager.profile_in_progress:
        manager.profiler_start_forward_ct = None  # one that has not begun never will
        return ProfileReqOutput(success=True, message="No profile is in progress.")
    return original(manager, recv_req)


# By target: the hook, and the parameters that it counts on.
_HOOKS: dict[str, tuple[Original, set[str]]] = {
    "managers.tp_worker.TpModelWorker.forward_batch_generation": (_step, {"batch"}),
    "speculative.eagle_utils.eagle_sample": (_verify, {"verify_input", "batch", "logits_output"}),
    "speculative.spec_utils.generate_simulated_accept_index": (_simulate, {"predict", "target_predict"}),
    "managers.scheduler_components.metrics_reporter.SchedulerMetricsReporter.update_spec_metrics": (
        _count,
        {"bs", "num_correct_drafts"},
    ),
    "managers.scheduler_components.profiler_manager.SchedulerProfilerManager._profile": (
        _profile,
        {"recv_req"},
    ),
}


def register() -> None:
    """In a release that differs, it raises before it has changed anything. SGLang logs that and serves on."""
    if "sglang.srt.managers.scheduler" not in sys.modules:  # another process, which should import no more
        return
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    for target, (_, needed) in _HOOKS.items():
        if (
            lacking := needed
            - inspect.signature(pkgutil.resolve_name(f"sglang.srt.{target}")).parameters.keys()
        ):
            raise TypeError(f"{target} does not take {', '.join(sorted(lacking))}")
    for target, (hook, _) in _HOOKS.items():
        HookRegistry.register(f"sglang.srt.{target}", hook, HookType.AROUND)
