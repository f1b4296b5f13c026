"""Running one measurement in client processes."""

import contextlib
import dataclasses
import math
import resource
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from attnsweep.base.errors import MachineError, UserError
from attnsweep.base.programs import usable_cores
from attnsweep.client.forcing import Forcing, completion_ids, prompt_ids
from attnsweep.client.pipes import (
    NEW_SALT,
    STREAM_OPTIONS,
    Background,
    ClientOptions,
    ConversationPlan,
    Plan,
    read_message,
    write_message,
)
from attnsweep.client.pool import Pool, Prepared, Worker
from attnsweep.client.target import Target
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.requests import Allowance, Measurement
from attnsweep.schema.workload import Load, Workload
from attnsweep.workloads.arrivals import longest_first, starters, starts_steady
from attnsweep.workloads.requests import USUAL_TOKEN_S, Conversation, Request
from attnsweep.workloads.script import Extent, Shelf

# At 100 tokens a second each, this many streams keep about half of a core busy.
_STREAMS_PER_PROCESS = 192
_MOST_PROCESSES = 16
_SPARE_FILES = 64
_RENAMED = {"messages": "input", "max_completion_tokens": "max_output_tokens"}


@dataclass(frozen=True)
class Client:
    target: Target
    model: str
    tokenizer: Tokenizer
    options: ClientOptions
    pool: Pool | None = None  # None: each measurement has processes of its own
    forcing: Forcing | None = None  # None: the model chooses its completions

    def measure(
        self, workload: Workload, load: Load, requests: list[Request], background: Sequence[Request] = ()
    ) -> Measurement:
        with self.prepare(workload, load, requests, background) as prepared:
            return prepared.run()

    @contextlib.contextmanager
    def prepare(
        self,
        workload: Workload,
        load: Load,
        requests: list[Request],
        background: Sequence[Request] = (),
        allowances: Sequence[Allowance] = (),
    ) -> Iterator[Prepared]:
        """Start the processes and hand them their requests, so that none of this is timed.

        A steady load needs a `background`, which is sent before and after `requests`. It is cut short
        once one of its `allowances` is exceeded.
        """
        slots = _share_slots(load, requests, self.options.processes)
        _raise_file_limit(slots[0] or math.ceil(_likely_streams(load, requests) / len(slots)))
        pool, plan, untimed = self.pool or Pool(), self._plan(workload, load, requests), list(background)
        try:
            if workload.conversational:
                plan.conversations = self._conversations(workload, load, requests, background, pool.shelf)
            elif load.steady:
                first = [] if load.paced else starters(background, load.concurrency or 1)
                untimed = longest_first(background) if load.paced else first + untimed[len(first) :]
                plan.background = Background(
                    bodies=self._bodies(workload, untimed),
                    starters=len(first),
                    starts_steady=bool(first) and starts_steady(background),
                    due_s=None if load.rate and not load.replay else [each.at_s for each in background],
                    allowances=list(allowances),
                )
            workers = _hand_out(plan, slots, pool)
            yield Prepared(workers, requests, self.tokenizer, self.options.keep_text, load, untimed)
        except BaseException:
            pool.close()  # its processes may be part-way through
            raise
        if self.pool is None:
            pool.close()

    def _plan(self, workload: Workload, load: Load, requests: list[Request]) -> Plan:
        return Plan(
            url=self.target.base_url + self.forcing.path
            if self.forcing
            else self.target.url(workload.endpoint),
            headers=self.target.headers,
            bodies=[] if workload.conversational else self._bodies(workload, requests),
            due_s=[request.at_s for request in requests],
            duration_s=None if load.paced else load.duration_s,
            verify_tls=self.target.verify_tls,
            options=dataclasses.replace(self.options, body={}),  # the bodies hold that already
            salted=NEW_SALT in self.options.body.values(),
        )

    def _conversations(
        self, workload: Workload, load: Load, new: list[Request], joined: Sequence[Request], shelf: Shelf
    ) -> ConversationPlan:
        def shelved(some: Sequence[Request]) -> list[Extent]:
            return [shelf.put(each.script()) for each in some if isinstance(each, Conversation)]

        if self.options.responses_api:
            raise UserError("conversations are held over the chat API, not the Responses API.")
        shelf.clear()
        turns = sum(each.turns for each in new[: load.requests] if isinstance(each, Conversation))
        return ConversationPlan(
            fd=shelf.fd,
            extents=shelved(new),
            body=self._common(workload) | self.options.body | workload.body,
            own_replies=workload.replies == "server",
            joined=shelved(joined),
            window_s=new[-1].at_s if load.paced else load.duration_s,
            turns=None if load.paced or (load.duration_s and not load.requests) else turns,
        )

    def _bodies(self, workload: Workload, requests: list[Request]) -> list[bytes]:
        return [msgspec.json.encode(self._body(workload, request)) for request in requests]

    def _body(self, workload: Workload, request: Request) -> dict[str, Any]:
        body, own = self._common(workload), (request.body or {}) | self.options.body | workload.body
        if self.forcing:
            tokens = prompt_ids(workload, request, self.tokenizer), completion_ids(request, self.tokenizer)
            return self.forcing.body(body | own, *(each.tolist() for each in tokens))
        prompt = request.prompt if isinstance(request.prompt, str) else request.prompt.tolist()
        if workload.endpoint == "chat":
            messages = request.messages or [{"role": "user", "content": prompt}]
            body |= {"messages": messages, "max_completion_tokens": request.output_len}
        else:
            body |= {"prompt": prompt, "max_tokens": request.output_len}
        body |= own
        return as_response_request(body) if self.options.responses_api else body

    def _common(self, workload: Workload) -> dict[str, Any]:
        body = {"model": self.model, "stream": True, "stream_options": STREAM_OPTIONS}
        return body | ({"ignore_eos": True} if workload.ignore_eos else {})


def _hand_out(plan: Plan, slots: list[int | None], pool: Pool) -> list[Worker]:
    try:
        workers = pool.take(len(slots), len(plan.due_s))
        for share, (to_worker, _) in enumerate(workers):
            write_message(to_worker, replace(plan, slots=slots[share], share=share, shares=len(workers)))
        for _, from_worker in workers:
            read_message(from_worker, bool)
    except (EOFError, OSError) as error:
        raise MachineError(f"can't start a client process: {error!r}") from error
    return workers


def _most_open(load: Load, requests: list[Request]) -> int:
    cap = load.concurrency or len(requests)
    return cap if load.steady else min(cap, len(requests))


def _likely_streams(load: Load, requests: list[Request]) -> int:
    streams = _most_open(load, requests)
    span_s = requests[-1].at_s
    if load.paced and span_s > 0:
        tokens = sum(
            each.reply_tokens if isinstance(each, Conversation) else each.output_len for each in requests
        )
        return min(streams, math.ceil(tokens * USUAL_TOKEN_S / span_s))
    return streams


def _share_slots(load: Load, requests: list[Request], processes: int | None) -> list[int | None]:
    """How many requests each process may have open."""
    if processes is None:
        wanted = math.ceil(_likely_streams(load, requests) / _STREAMS_PER_PROCESS)
        processes = max(1, min(wanted, usable_cores() // 2, _MOST_PROCESSES))
    if load.concurrency is None and load.paced:
        return [None] * processes
    slots = _most_open(load, requests)
    return [len(range(first, slots, processes)) for first in range(min(processes, slots))]


def _raise_file_limit(streams: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = streams + _SPARE_FILES
    most = max(needed, 1 << 16) if hard == resource.RLIM_INFINITY else hard
    if needed > most:
        raise UserError(
            f"{streams:,} open streams need {needed:,} file descriptors, and the limit is {hard:,}. "
            f"Raise it with `ulimit -n {needed}`, or use more client processes."
        )
    if 0 <= soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def as_response_request(chat: dict[str, Any]) -> dict[str, Any]:
    """It asks not to be stored, or a server's memory would grow with the measurement."""
    body = {_RENAMED.get(name, name): value for name, value in chat.items() if name != "stream_options"}
    if tools := body.get("tools"):
        body["tools"] = [{"type": "function", **tool.get("function", tool)} for tool in tools]
    return {"store": False} | body
