"""Shared GPUs and forced decoding, held against a real vLLM's parsers and loader. It needs no GPU."""

import json
import os
import subprocess
import sys

import pytest

from attnsweep.client.pipes import STREAM_OPTIONS
from attnsweep.client.stream import Reply
from attnsweep.config.runner import load_runner
from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs

VLLM, NEEDS = ENGINES["vllm"], Needs(context=2048, streams=8, prefix_cache=False, bf16=True)
CONFIGURE = """
import json, sys
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)
vllm.platforms.current_platform = CpuPlatform()
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.preload import PreloadSubcommand
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.model_executor.model_loader import get_model_loader, ipc_weight_cache_loader
from vllm.preload import protocol
from vllm.preload.utils import build_weight_cache_key
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.import_utils import resolve_obj_by_qualname
parser = FlexibleArgumentParser()
commands = parser.add_subparsers(dest="subparser")
ServeSubcommand().subparser_init(commands), PreloadSubcommand().subparser_init(commands)
def configured(words):
    args = parser.parse_args(words)
    args.model = getattr(args, "model_tag", None) or args.model
    return AsyncEngineArgs.from_cli_args(args).create_engine_config()
class Asked(Exception):
    pass
def ask(_loader, key):
    raise Asked(key)
protocol.check_ipc_platform_support = lambda: None
ipc_weight_cache_loader.IpcWeightCacheLoader._request_state = ask
for lone, seated, holder in (map(configured, each) for each in json.load(sys.stdin)):
    assert callable(resolve_obj_by_qualname(seated.parallel_config.worker_cls).initialize_from_config)
    assert seated.compile_factors() == lone.compile_factors(), "it would have another compile cache"
    try:
        get_model_loader(seated.load_config).load_model(vllm_config=seated, model_config=seated.model_config)
    except Asked as asked:
        assert asked.args[0] == build_weight_cache_key(holder, holder.model_config)
        print("accepted")
"""


# Every method of vLLM's worker runs, from its constructor on. Only what those call is a mock.
START = """
import gc
from unittest import mock
from vllm.v1.worker import gpu_worker
import attnsweep_worker
for name, value in list(vars(gpu_worker).items()):
    home = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    if home.startswith(("vllm", "torch")) and home != gpu_worker.__name__ or name == "active_peak_tracker":
        setattr(gpu_worker, name, mock.MagicMock())
for name in ("_min_across_ranks", "init_worker_distributed_environment"):
    setattr(gpu_worker, name, mock.MagicMock())
attnsweep_worker.torch = attnsweep_worker.set_current_vllm_config = mock.MagicMock()
config = mock.MagicMock()
config.device_config.device_type = "cuda"
config.cache_config.enable_extensible_kv_cache = config.model_config.enable_cumem_allocator = False
config.parallel_config.assigned_physical_gpu_ids = config.weight_transfer_config = None
config.parallel_config.get_local_gpu_index.return_value = 0
config.parallel_config.enable_fault_tolerance = config.kernel_config.enable_jit_warmup = False
gpu_worker.torch.accelerator.device_count.return_value = 1
worker = attnsweep_worker.Worker(config, 0, 0, "")
worker._make_model_runner = worker._sleep_mode_backend = worker.synchronize_device = mock.MagicMock()
worker.init_device()
worker.initialize_from_config(mock.MagicMock(num_blocks=77))
assert worker.model_runner.initialize_kv_cache.call_args.kwargs["extensible"]
gc.freeze()
worker.compile_or_warm_up_model()
assert gc.get_freeze_count(), "the heap was thawed"
for name in ("extend_kv_cache", "run_kv_cache_sizing_warmup", "measure_kv_cache_blocks"):
    assert not getattr(gpu_worker, name).called, name
for _ in range(2):
    worker.discard(("kv_cache",)), worker.wake_up()
print([call.args[2] for call in gpu_worker.extend_kv_cache.call_args_list])
"""


HOLD = """
import os, sys
import attnsweep_holder
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)
vllm.platforms.current_platform = CpuPlatform()
from vllm.entrypoints.cli import main, preload
from vllm.preload import daemon
preload.check_ipc_platform_support = lambda: None
started = os.getpid()
daemon._run_daemon = lambda *_, **__: sys.exit(42 if os.getpid() == started else 1)
main.main()
"""


# The real sampler runs up to the launch of its kernels, in the process that is ahead and then in a server.
SAMPLE = """
import os, sys, time, types
import torch, triton, vllm.triton_utils
vars(vllm.triton_utils).update(HAS_TRITON=True, triton=triton, tl=triton.language)
from vllm.v1.sample.ops import topk_topp_triton as kernels
import attnsweep_sampler
for name in ("randn", "full"):
    setattr(torch, name, lambda *given, device, make=getattr(torch, name): make(*given))
torch.Tensor.is_cuda, kernels.num_sms, kernels._supported_device = True, lambda _: 132, lambda: True
def launch(*_, **__):
    time.sleep(0 if os.getpid() == server else 2)
    print("launched" if os.getpid() == server else "compiled ahead", flush=True)
    os._exit(0)
server, gpu = os.getpid(), types.SimpleNamespace(get_current_device=int, get_current_stream=int)
sys.modules["triton.runtime.jit"].driver = types.SimpleNamespace(active=gpu)
kernels._levels_kernel.device_caches.default_factory = launch
attnsweep_sampler.compile_ahead(sys.argv[1])
attnsweep_sampler.wait_at_first_use(sys.argv[1])
attnsweep_sampler._sample()
"""


# As in a fork of the warm parent, which must not have bound the function already.
DESCRIBE = """
import asyncio, importlib.util, os, sys, types
for name in sys.argv[1:]:
    if importlib.util.find_spec(name):
        importlib.import_module(name)
importlib.import_module(os.environ["ATTNSWEEP_FIRST_IMPORT"])
from vllm.entrypoints.serve.dev.server_info.api_router import show_server_info
state = types.SimpleNamespace(vllm_config="its config")
print(asyncio.run(show_server_info(types.SimpleNamespace(app=types.SimpleNamespace(state=state)))).body.decode())
"""


REPLAY = """
import json, sys
from vllm.entrypoints.scale_out.token_in_token_out import protocol
request = protocol.GenerateRequest.model_validate(json.load(sys.stdin))
sampling = request.sampling_params
assert request.stream and request.stream_options.continuous_usage_stats and request.cache_salt == "s"
assert (request.token_ids, sampling.temperature, sampling.max_tokens) == ([1, 2], 0, 3)
choice = protocol.GenerateTextStreamChoice(
    index=0, text="abc", token_ids=sampling.trace_decode_token_ids, finish_reason="length"
)
print("data:", protocol.GenerateTextStreamResponse(request_id="r", choices=[choice]).model_dump_json())
"""


@pytest.fixture(params=os.environ.get("ATTNSWEEP_VLLM_PYTHONS", sys.executable).split(os.pathsep))
def python(request):
    is_new = "import vllm.version as v; assert v.__version_tuple__[:2] >= (0, 36)"
    if subprocess.run([request.param, "-c", is_new], capture_output=True).returncode:
        pytest.skip("needs vLLM 0.36 or later: set ATTNSWEEP_VLLM_PYTHONS to interpreters that have it")
    return request.param


def test_a_forced_request_is_one_that_vllm_takes_and_its_answer_one_that_the_client_reads(python):
    fields = {"model": "m", "stream": True, "stream_options": STREAM_OPTIONS, "ignore_eos": True}
    fields |= {"temperature": 0, "cache_salt": "s", "tools": [], "chat_template_kwargs": {}}
    body = json.dumps(VLLM.forcing.body(fields, [1, 2], [7, 8, 9])).encode()
    done = subprocess.run([python, "-c", REPLAY], input=body, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    (reply := Reply()).feed(done.stdout.splitlines()[-1] + b"\n\n", 1.0)
    assert (reply.text, reply.token_id_count, reply.finish_reason) == (b"abc", 3, "length")


def test_it_compiles_as_a_lone_one_does_and_its_loader_asks_for_the_weights_that_are_held(python, tmp_path):
    sharing, commands = VLLM.starting.sharing, []
    cells = [
        cell
        for name in ("quick", "speculation")
        for cell in load_runner(name, ["executable=none"]).suite.cells
    ]
    for setup in (cell.setup for cell in cells):
        seat = sharing.seat(setup, NEEDS, sharing.share(setup, NEEDS, [], 78 << 30), tmp_path)
        served = [VLLM.command(each, NEEDS, 8000).argv[1:] for each in (setup, seat.setup)]
        commands.append([*served, sharing.weights_command(setup, NEEDS, tmp_path, 8001)[1:]])
    done = subprocess.run(
        [python, "-c", CONFIGURE],
        input=json.dumps(commands),
        capture_output=True,
        text=True,
        env=os.environ | seat.env,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("accepted") == len(cells)


def test_its_worker_starts_without_the_cache_and_takes_it_whole_at_the_first_wake(python):
    env = os.environ | VLLM.starting.lending.weights_env(load_runner("quick").suite.cells[0].setup)
    done = subprocess.run([python, "-c", START], capture_output=True, text=True, env=env)
    assert done.stdout.endswith("[77]\n"), done.stderr


def test_the_samplers_kernels_wait_for_the_process_that_compiles_them(python, tmp_path):
    env = os.environ | VLLM.starting.lending.weights_env(load_runner("quick").suite.cells[0].setup)
    done = subprocess.run([python, "-c", SAMPLE, tmp_path], capture_output=True, text=True, env=env)
    assert done.stdout.endswith("compiled ahead\nlaunched\n"), done.stderr


def test_the_holder_of_the_weights_starts_no_second_interpreter(python, tmp_path):
    lending, setup = VLLM.starting.lending, load_runner("quick").suite.cells[0].setup
    words = lending.weights_command(setup, NEEDS, tmp_path, 8001)[1:]
    env = os.environ | lending.weights_env(setup)
    done = subprocess.run([python, "-c", HOLD, *words], capture_output=True, text=True, env=env)
    assert done.returncode == 42, done.stderr


def test_a_shared_server_gives_its_config_without_describing_the_host(python, tmp_path):
    sharing, setup = VLLM.starting.sharing, load_runner("quick", ["executable=none"]).suite.cells[0].setup
    seat = sharing.seat(setup, NEEDS, sharing.share(setup, NEEDS, [], 78 << 30), tmp_path)
    modules = [name.partition(":")[0] for name in VLLM.starting.warm_imports[0]]
    command = [python, "-c", DESCRIBE, *modules]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | seat.env)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout.splitlines()[-1])
    assert (answer["vllm_config"], answer["system_env"]) == ("its config", {})
