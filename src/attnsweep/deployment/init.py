"""From a deployment to a runner file: its own settings, and the changes worth trying."""

import contextlib
import math
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pynvml
import yaml

from attnsweep.base.errors import UserError, one_line
from attnsweep.base.redact import Redactor, is_secret_name
from attnsweep.base.secrets import is_a_count
from attnsweep.config.nodes import Node
from attnsweep.deployment import gaps
from attnsweep.deployment.search import Search
from attnsweep.deployment.server import DeployedServer
from attnsweep.deployment.settings import settings_of
from attnsweep.deployment.sources import Source, nothing_found
from attnsweep.engines.deploying import Card, Suggestion
from attnsweep.engines.known import DEFAULT, DEPLOYED, engine_of
from attnsweep.engines.names import LEFT_TO_ENGINE
from attnsweep.machine.devices import ask, every_device, visible
from attnsweep.schema.suite import Setup

_USUAL_VARIABLES = {"HOME", "PWD", "PATH", "USER", "LD_LIBRARY_PATH", "PYTHONPATH"}
_OR_THE_LOG = "A running vLLM logs its own arguments, whatever started it: try `attnsweep init SERVER.log`."
_MOST_CELLS = 32
_WIDTH = 104
_INPUT_LEN, _OUTPUT_LEN = 1024, 256
_PLAIN = re.compile(r"[\w./-][\w./@+=-]*(?::[\w./-]+)*")
_WORKLOAD = """\
workloads:
  traffic:
    dataset: text  # a stand-in: for your own traffic, replace these three lines with the next two
    input_len: {input_len}
    output_len: {output_len}
    # dataset: prompts
    # path: prompts.jsonl  # one {{"prompt": ..., "output_tokens": ...}} a line
    limits: {{p99_ttft_ms: 1000, p99_tpot_ms: 50}}  # yours: capacity is the highest rate that meets them
    # demand: 40  # the requests a second that you must serve
# gpu_price: 2.50  # of one GPU-hour"""


@dataclass(frozen=True)
class Draft:
    text: str
    remarks: list[str]  # how it differs from the deployment; the text holds them too


def draft_runner(words: Sequence[str], choice: str | None = None) -> Draft:
    """`words` are a command, or a file and its arguments. `choice` picks one of several servers."""
    search, source = Search(os.environ), Source(words)
    try:
        source.read(search)
        server, redactor = _chosen(search, choice, words[0]), _redactor(search)
        setup, remarks = settings_of(server, redactor)
    except UserError as error:
        offer = "" if source.is_log else f"\n{_OR_THE_LOG}"
        raise UserError(_redactor(search).secrets(gaps.shown(str(error))) + offer) from None
    remarks += [redactor.secrets(f"{why}, so any server that it starts is missing.") for why in search.unread]
    if borrowed := [name for name in search.user.borrowed - _USUAL_VARIABLES if not is_secret_name(name)]:
        remarks.append(f"Taken from your environment: {', '.join(sorted(borrowed))}.")
    remarks, limit = list(dict.fromkeys(map(gaps.shown, remarks))), None
    with contextlib.suppress(UserError):  # --dry-run says what is wrong with the model
        limit = engine_of(setup).sizing.context_limit(setup)
    asked, here = server.site.card(), _card(setup)
    gpu = f"the {here.name}" if here else "a Hopper card, since this machine shows no GPU"
    # The name of a card says less of it than the card itself.
    card = here if not asked or (here and here.capability == asked.capability) else asked
    gpu = f"the {asked.name} that it asks for" if asked and card is asked else gpu
    opening = f"From {server.place}. The first cell is your configuration; the others were chosen for {gpu}."
    return Draft(_runner_text(setup, redactor.secrets(opening), remarks, card, limit), remarks)


def _redactor(search: Search) -> Redactor:
    seen = [(name, gaps.known_part(text)) for name, text in search.user.seen if not gaps.is_computed(text)]
    variables = [*seen, *os.environ.items()]
    counts = {value for name, value in variables if is_a_count(name, value)}
    secrets = {value for name, value in variables if is_secret_name(name) and not is_a_count(name, value)}
    return Redactor(variables, public=counts - secrets)


def _chosen(search: Search, choice: str | None, source: str) -> DeployedServer:
    if not (servers := search.servers):
        raise nothing_found(search, source)
    if choice is None and len(servers) == 1:
        return servers[0]
    named = [
        each
        for at, each in enumerate(servers, 1)
        if choice and choice in (str(at), each.name, *each.name.split("/"))
    ]
    if len(named) == 1:
        return named[0]
    listed = ""
    for number, server in enumerate(servers, 1):
        listed += f"\n  {number}: {server.name + ' at ' if server.name else ''}{server.place}"
    problem = f"has no server '{choice}'" if choice and not named else f"may start {len(servers)} servers"
    raise UserError(f"{source} {problem}. Choose one with --server, by number or name:{listed}")


def _card(setup: Setup) -> Card | None:
    for device in visible(every_device(), {**os.environ, **setup.env})[:1]:
        capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, device.card)
        if capability and (memory := ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)):
            return Card(device.name, (capability[0], capability[1]), int(memory.total))
    return None


def _runner_text(
    setup: Setup, opening: str, remarks: Sequence[str], card: Card | None, limit: int | None
) -> str:
    """`limit` is the server's context, if that is known."""
    its = DEPLOYED[setup.engine or DEFAULT]
    tried, untried = _within_the_limit(its.suggestions(setup, card))
    taken_over = {suggestion.replaces for suggestion in tried}
    lines = _comment(opening)
    for remark in remarks:
        lines += _comment(remark, "- ")
    lines += [] if setup.engine == DEFAULT else [f"engine: {setup.engine}"]
    lines += [
        f"{key}: {_flow(value)}" for key in ("model", "image", "executable") if (value := getattr(setup, key))
    ]
    lines += [
        "args:",
        *(
            _flag(flag, value, its.set_by_sweeps)
            for flag, value in setup.args.items()
            if flag not in taken_over
        ),
    ]
    if setup.env:
        lines += ["env:", *(f"  {name}: {_flow(value)}" for name, value in setup.env.items())]
    lines += ["matrix:  # each axis starts with your value; null gives no flag"]
    for mark, axes in (("", tried), ("# ", untried)):
        lines += [line for each in axes for line in _axis(each, mark)]
    if excluded := its.exclusions({each.axis: each.values for each in tried}, card):
        lines.append(f"exclude: {_flow(excluded)}  # {its.title} would refuse these")
    scale = min(1, (limit or math.inf) / (_INPUT_LEN + _OUTPUT_LEN))
    lines.append(_WORKLOAD.format(input_len=int(_INPUT_LEN * scale), output_len=int(_OUTPUT_LEN * scale)))
    return "\n".join(lines) + "\n"


def _within_the_limit(every: Sequence[Suggestion]) -> tuple[list[Suggestion], list[Suggestion]]:
    tried: list[Suggestion] = []
    for suggestion in every:
        cells = math.prod(len(each.values) for each in (*tried, suggestion))
        if cells <= _MOST_CELLS and not suggestion.optional:
            tried.append(suggestion)
    return tried, [suggestion for suggestion in every if suggestion not in tried]


def _comment(text: str, bullet: str = "") -> list[str]:
    printable = "".join(c for c in one_line(text, 1000) if c.isprintable())
    first, *rest = textwrap.wrap(printable, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return [f"# {bullet}{first}", *(f"# {' ' * len(bullet)}{line}" for line in rest)]


def _flag(flag: str, value: Any, set_by_sweeps: Mapping[str, str]) -> str:
    line = f"  {_flow(flag.removeprefix('--'))}: {_flow(value)}"
    is_left = flag in set_by_sweeps and value == LEFT_TO_ENGINE
    return f"{line}  # as in yours; without this line a sweep {set_by_sweeps[flag]}" if is_left else line


def _axis(suggestion: Suggestion, mark: str) -> list[str]:
    if isinstance(suggestion.values, list):
        return [f"  {mark}{suggestion.axis}: {_flow(suggestion.values)}  # {suggestion.why}"]
    variants = [f"  {mark}  {name}: {_flow(variant)}" for name, variant in suggestion.values.items()]
    return [f"  {mark}{suggestion.axis}:  # {suggestion.why}", *variants]


def _flow(value: Any) -> str:
    """One line that a runner reads back as the same value. A runner's scalars differ a little from YAML's."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "on", False: "off", None: "null"}[value]
    if not isinstance(value, str):
        return str(value)
    if _PLAIN.fullmatch(value) and value.lower() not in ("null", "-") and Node(value, "").data() == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=math.inf, allow_unicode=True).strip()
