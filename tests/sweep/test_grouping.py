"""Which servers share a GPU, and with how large a cache."""

import itertools
import json
from pathlib import Path

import pytest

from attnsweep.config.runner import load_runner
from attnsweep.engines import checkpoint
from attnsweep.engines.known import ENGINES
from attnsweep.measuring.inputs import prepare
from attnsweep.sweep.grouping import Grouping, Lessons, Room
from attnsweep.sweep.order import launch_order

GIB, VLLM = 1 << 30, ENGINES["vllm"]
H100 = Room(78 * GIB, 128 * GIB, 16)
BF16_BYTES_A_TOKEN = 2 * 32 * 8 * 128 * 2


def planned(*settings, runner="quick", room=H100):
    loaded = load_runner(runner, ["checks=off", "executable=no-vllm-here", *settings])
    suite = loaded.suite
    inputs = prepare(loaded, suite.cells)
    grouping = Grouping(suite, inputs, {cell.name: cell.setup for cell in suite.cells}, room, Lessons())
    return grouping, launch_order(suite, suite.cells, [], [], suite.launches), inputs


def groups(grouping, queue):
    found = []
    while queue:
        found.append(grouping.next_group(queue, found[-1].weights if found else ()))
        queue = [each for each in queue if each not in found[-1].launches]
    return found


def share(*settings):
    return planned(*settings)[0].shares.get("flash_attn/bf16")


@pytest.mark.parametrize(
    ("settings", "streams"),
    [
        ([], 32),
        (["args.max-num-seqs=8"], 8),
        (["args.gpu-memory-utilization=0.9"], 32),
        (["args.enable-prefix-caching=on"], 32),  # no prompt shares anything
        (["workloads.chat={input_len: 1024, output_len: 256, rate: 5, requests: 8}"], 64),
        (["workloads.chat={input_len: 1024, output_len: 256, limits: {p99_ttft_ms: 500}}"], 64),
    ],
)
def test_the_cache_holds_every_running_request_at_its_longest(settings, streams):
    found = share(*settings)
    assert (found.least_tokens, found.cache_bytes) == (streams * 1280, streams * 1536 * BF16_BYTES_A_TOKEN)


def test_a_prefix_cache_holds_all_that_a_window_sends():
    load = "{input_len: 64, output_len: 8, prefix_len: 4000, concurrency: 2, requests: 20, steady: off}"
    assert share(f"workloads.chat={load}").least_tokens == 20 * 4072


AGENTS = "dataset: agent, input_len: 512, output_len: 64, turns: 3"


def test_a_cache_size_that_the_user_gave_is_kept_whatever_the_load():
    search = f"workloads.chat={{{AGENTS}, limits: {{p99_ttft_ms: 500}}}}"
    found = share("args.kv-cache-memory-bytes=1G", search)
    assert (found.cache_bytes, found.least_tokens) == (GIB, None)


@pytest.mark.parametrize(
    "settings",
    [
        ["side_by_side=off"],
        ["args.gpu-memory-utilization=0.25"],  # alone, it would run short of cache
        ["args.tensor-parallel-size=2"],
        ["args.num-gpu-blocks-override=100"],
        ["args.enable-extensible-kv-cache=off"],
        ["args={}", "workloads.chat={input_len: 1024, output_len: 256, rate: 5, requests: 8}"],
        [
            "workloads.chat={input_len: 16384, output_len: 256, concurrency: 32}"
        ],  # the FP8 cells alone would fit
        [f"workloads.chat={{{AGENTS}, limits: {{p99_ttft_ms: 500}}}}"],
        ["matrix={attention: flashinfer}"],  # one cell's figures are all absolute
    ],
)
def test_every_server_starts_alone_where_the_size_of_any_cache_could_matter(settings):
    assert {group.shares for group in groups(*planned(*settings)[:2])} == {"nothing"}


def test_quick_is_one_group_on_one_copy_of_the_weights():
    (group,) = groups(*planned()[:2])
    assert (len(group.launches), len(group.weights), group.companion) == (12, 1, None)


def test_each_block_of_the_whole_matrix_is_one_group():
    found = groups(*planned(runner="fp8-backends")[:2])
    assert [{each.block for each in group.launches} for group in found] == [{0}, {1}, {2}]
    assert len({weights for group in found for weights in group.weights}) == 1


@pytest.mark.parametrize(
    ("changes", "copies"),
    [
        ({}, 1),
        ({"model_type": "gemma4"}, 2),
        ({"quantization_config": {"quant_method": "fp8"}}, 2),  # its scales are loaded only for an FP8 cache
    ],
)
def test_two_dtypes_of_cache_share_weights_only_where_none_can_depend_on_it(monkeypatch, changes, copies):
    config_of = checkpoint.config
    monkeypatch.setattr(checkpoint, "config", lambda setup: config_of(setup) | changes)
    grouping, queue, inputs = planned()
    assert len({each.weights for each in grouping.shares.values()}) == copies
    cell = next(each.cell for each in queue if each.cell.name == "flashinfer/fp8")
    sharing, needs = VLLM.starting.sharing, inputs.needs[cell.name]
    asks_as = sharing.seat(cell.setup, needs, grouping.shares[cell.name], Path("held")).env
    held_as = dict(itertools.pairwise(sharing.weights_command(cell.setup, needs, Path("held"), 1)))
    assert asks_as.get("ATTNSWEEP_HELD_CACHE_DTYPE", "fp8") == held_as.get("--kv-cache-dtype", "auto")


def test_where_each_cache_has_its_weights_rivals_stay_together_and_the_weights_change_seldom():
    found = groups(*planned("args.trust-remote-code=on", runner="fp8-backends")[:2])
    assert [len(group.weights) for group in found] == [1] * 4
    blocks = [each.block for group in found for each in group.launches]
    assert blocks == [block for block in range(3) for _ in range(16)]
    for group in found:
        names = {(each.block, each.cell.name) for each in group.launches}
        assert names == {(block, name.replace("flash_attn", "flashinfer")) for block, name in names} | names


@pytest.mark.parametrize("most", [2, 3, 5, 7, 16])
def test_the_backends_are_measured_one_after_the_other_in_groups_of_any_size(most):
    found = groups(*planned(runner="fp8-backends", room=Room(78 * GIB, most * 4 * GIB, 16))[:2])
    for names in ([each.cell.name.partition("/")[2] for each in group.launches] for group in found):
        assert names[::2] == names[1::2]


def test_a_launch_that_is_left_over_gets_a_companion_and_a_lone_block_is_finished_alone():
    grouping, queue, _ = planned()
    group = grouping.next_group(queue[-1:])
    assert (group.shares, group.companion.points) == ("gpu", ())
    assert group.companion.cell != queue[-1].cell
    assert grouping.next_group([queue[-1]._replace(shares_gpu=False)]).shares == "nothing"


@pytest.mark.parametrize(
    ("room", "sizes"), [(Room(40 * GIB, 128 * GIB, 16), {4}), (Room(78 * GIB, 9 * GIB, 16), {2})]
)
def test_a_smaller_gpu_or_host_has_smaller_groups(room, sizes):
    assert {len(group.servers) for group in groups(*planned(room=room)[:2])} == sizes


def test_a_draft_model_loads_its_own_weights_and_online_quantisation_shares_none():
    grouping, _, inputs = planned(runner="speculation")
    for cell in load_runner("speculation").suite.cells:
        needs = inputs.needs[cell.name]
        seat = VLLM.starting.sharing.seat(cell.setup, needs, grouping.shares[cell.name], Path("held"))
        flags = dict(itertools.pairwise(VLLM.command(seat.setup, needs, 1).argv))
        drafts = json.loads(flags.get("--speculative-config", "{}"))
        assert flags["--load-format"] == "ipc_cache"
        assert drafts.get("draft_load_config") == ({"load_format": "dummy"} if "model" in drafts else None)
    assert share("args.quantization=fp8").weights is None
