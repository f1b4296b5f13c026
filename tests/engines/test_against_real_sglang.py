"""Our flags under SGLang's own parser, and our plugin against its scheduler. They need no GPU."""

import json
import os
import subprocess
import sys

import pytest

from attnsweep.engines.known import ENGINES
from attnsweep.engines.parts import Needs
from attnsweep.engines.sglang import command_line
from attnsweep.schema.suite import Setup, Speculation

SGLANG = ENGINES["sglang"]
PARSE = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
for words in json.load(sys.stdin):
    parser.parse_args(words)
print(json.dumps([[each.option_strings, each.nargs] for each in parser._actions]))
"""
FORCE = """
import json, torch
from types import SimpleNamespace as Bag
import attnsweep_plugin as plugin
import sglang.srt.managers.scheduler
plugin.register()
def request(length, tokens):
    params = Bag(custom_params=tokens and {plugin.FORCED: tokens})
    return Bag(origin_input_ids=[0] * length, sampling_params=params)
requests = [request(4, [5, 6, 7]), request(2, None)]
batch = Bag(reqs=requests, seq_lens=torch.tensor([5, 9]), return_logprob=True)
logits = torch.arange(10.0).repeat(4, 1)
output = Bag(next_token_logits=logits[:2], next_token_logprobs=torch.zeros(2))
step = plugin._step(lambda *_: Bag(next_token_ids=torch.tensor([9, 9]), logits_output=output), None, batch)
drafts = Bag(positions=torch.tensor([4, 5, 8, 9]), draft_token_num=2)
chosen = plugin._verify(lambda *_: logits.argmax(-1), drafts, batch, Bag(next_token_logits=logits))
found = step.next_token_ids, output.next_token_logprobs, chosen, logits[0]
print(json.dumps([each.tolist() for each in found]))
"""


@pytest.fixture(params=os.environ.get("ATTNSWEEP_SGLANG_PYTHONS", sys.executable).split(os.pathsep))
def run(request):
    if subprocess.run([request.param, "-c", "import sglang"], capture_output=True).returncode:
        pytest.skip("needs SGLang: set ATTNSWEEP_SGLANG_PYTHONS to interpreters that have it")

    def output(script, given=None):
        env = os.environ | SGLANG.command(Setup(model="m"), Needs(0, 0, False, False), 1).env
        done = subprocess.run(
            [request.param, "-c", script], input=json.dumps(given), capture_output=True, text=True, env=env
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return output


def test_its_parser_takes_every_value_of_every_axis_and_we_read_its_flags_as_it_does(run):
    setups = [Setup(model="m", options={a: v}) for a, axis in SGLANG.axes.items() for v in axis.values]
    setups += [
        Setup(model="m", speculation=Speculation(method=m, model="d")) for m in SGLANG.speculation_methods
    ]
    lines = [SGLANG.command(each, Needs(0, 8, False, True), 1).argv[2:] for each in setups]
    # `sglang serve` takes this one for itself.
    lines = [[word for word in words if word not in ("--model-type", "llm")] for words in lines]
    for names, count in run(PARSE, lines):
        assert all(command_line.canonical(name) in names for name in names)
        if len(names) > 1 and names[1].startswith("--no-"):
            assert command_line.spoken({names[0]: False}), names
        elif count is None:
            words = [names[-1], "word"]
            assert command_line.read_arguments(words)[1] == [], names


def test_the_plugin_forces_only_the_requests_that_ask_and_leaves_the_logits_true(run):
    tokens, logprobs, chosen, logits = run(FORCE)
    assert (tokens, chosen, logits) == ([6, 9], [6, 7, 9, 9], list(range(10)))
    assert logprobs == pytest.approx([-3.4586, 0], abs=1e-3)
