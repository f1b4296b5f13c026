"""Client processes: keeping them between measurements, starting one, and gathering its records."""

import contextlib
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import IO, cast

from attnsweep.base.errors import MachineError
from attnsweep.client.pipes import Part, fill_turns, read_message, write_message
from attnsweep.client.token_times import LEAST_SHOWN_SHARE
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.requests import ClientHealth, Measurement, RequestRecord
from attnsweep.schema.workload import Load
from attnsweep.workloads.requests import Conversation, Request
from attnsweep.workloads.script import Shelf

Worker = tuple[IO[bytes], IO[bytes]]  # its input and its output
_POLL_S = 0.05


class Pool:
    """Its processes are kept from one measurement to the next: each takes a third of a second to start."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._turns: IO[bytes] | None = None
        self._workers: list[Worker] = []
        self.shelf = Shelf()  # for conversations, which the processes read as each begins

    def take(self, count: int, requests: int) -> list[Worker]:
        """Idle processes that share a new queue of so many requests."""
        self._turns = self._turns or self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        fill_turns(self._turns, requests)
        while len(self._workers) < count:
            self._workers.append(
                self._stack.enter_context(_start_worker(self._turns.fileno(), self.shelf.fd))
            )
        return self._workers[:count]

    def hang_up(self) -> None:
        """Ends the processes, and begins to start as many new ones."""
        count = len(self._workers)
        self.close()
        self.take(count, 0)

    def close(self) -> None:
        """Ends the processes. A later measurement starts new ones."""
        self._turns, self._workers = None, []
        self._stack.close()
        self.shelf.clear()


@contextlib.contextmanager
def _start_worker(turns_fd: int, shelf_fd: int) -> Iterator[Worker]:
    package_parent = str(Path(__file__).parents[2])
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_parent]))
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "attnsweep.client.worker", str(turns_fd)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[turns_fd, shelf_fd],
        env=os.environ if package_parent.endswith("-packages") else os.environ | {"PYTHONPATH": search_path},
        process_group=0,  # Ctrl-C is the parent's to handle
    )
    with contextlib.suppress(BrokenPipeError), process:
        try:
            yield cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        finally:
            process.kill()


@dataclass(frozen=True)
class Prepared:
    workers: list[Worker]
    requests: list[Request]
    tokenizer: Tokenizer
    keep_text: bool
    load: Load
    untimed: list[Request]

    def run(self, while_timed: AbstractContextManager[object] | None = None) -> Measurement:
        """`while_timed` is entered just before the first timed request, and left after the last."""
        while_timed = while_timed or contextlib.nullcontext()
        try:
            parts, opened_s = self._steady(while_timed) if self.load.steady else self._plain(while_timed)
        except (EOFError, BrokenPipeError) as error:
            raise MachineError("a client process died, so the measurement is lost.") from error
        records = sorted(
            (record for part in parts for record in part.records), key=lambda r: (r.index, r.turn)
        )
        if gave_up := any(part.gave_up for part in parts):
            unsent = sorted(set(range(len(self.requests))) - {record.index for record in records})
            records += [RequestRecord(index=i, error="not sent: the server had stalled") for i in unsent]
        untimed = [record for part in parts for record in part.untimed]
        for sent, requests in ((records, self.requests), (untimed, self.untimed)):
            for record in sent:
                self._complete(record, requests)
        health = ClientHealth(
            processes=len(parts),
            cpu_s=sum(part.health.cpu_s for part in parts),
            cpu_share=max(part.health.cpu_share for part in parts),
            loop_lag_p50_ms=max(part.health.loop_lag_p50_ms for part in parts),
            loop_lag_p99_ms=max(part.health.loop_lag_p99_ms for part in parts),
        )
        window_s = self._window_s(opened_s, records) if self.load.steady else None
        return Measurement(
            records=records,
            health=health,
            gave_up=gave_up,
            untimed=untimed,
            window_s=window_s,
            exceeded=next((part.exceeded for part in parts if part.exceeded), None),
        )

    def send_until(self, enough: Callable[[], bool], most_s: float) -> None:
        """Returns sooner if the requests run out. The load goes on until the client's pool hangs up."""
        self._tell(began := perf_counter())
        running = {from_worker for _, from_worker in self.workers}
        while running and not enough() and perf_counter() - began < most_s:
            running -= set(select.select(running, [], [], _POLL_S)[0])

    def _plain(self, while_timed: AbstractContextManager[object]) -> tuple[list[Measurement], float]:
        with while_timed:
            self._tell(perf_counter())  # one clock for every process on the machine
            return self._parts(), 0.0

    def _steady(self, while_timed: AbstractContextManager[object]) -> tuple[list[Measurement], float]:
        self._tell(origin := perf_counter())
        self._hear_from_all()
        if isinstance(self.requests[0], Conversation):  # their histories have been read, and now they go on
            self._tell(perf_counter() - origin)
            self._hear_from_all()
        with while_timed:
            self._tell(opened_s := perf_counter() - origin)
            self._hear_from_all()
        self._tell(perf_counter() - origin)
        return self._parts(), opened_s

    def _tell(self, time_s: float) -> None:
        for to_worker, _ in self.workers:
            write_message(to_worker, time_s)

    def _hear_from_all(self) -> None:
        for _, from_worker in self.workers:
            read_message(from_worker, bool)

    def _parts(self) -> list[Measurement]:
        parts = [read_message(from_worker, Part) for _, from_worker in self.workers]
        for part in parts:
            for record in map(part.measurement.records.__getitem__, part.doubted):
                shown = len(self.tokenizer.encode(record.text or ""))
                if shown < LEAST_SHOWN_SHARE * (record.output_tokens or 0):
                    record.ttft_ms, record.e2el_ms, record.itl_us = None, None, b""
        return [part.measurement for part in parts]

    def _window_s(self, opened_s: float, records: list[RequestRecord]) -> tuple[float, float]:
        """An open loop's is the span of its timed arrivals.

        A closed loop's starts and ends as a reply ends. Long prompts make tokens come in bursts, and such
        a window holds a whole number of them.
        """
        if self.load.paced and self.requests[-1].at_s:
            return opened_s, opened_s + self.requests[-1].at_s
        start_s = min((record.sent_s for record in records if record.sent_s is not None), default=opened_s)
        return start_s, max([start_s, *(record.ended_s for record in records)])

    def _complete(self, record: RequestRecord, requests: list[Request]) -> None:
        if record.turn is None:
            record.asked_output_tokens = requests[record.index].output_len
            record.input_tokens = record.input_tokens or requests[record.index].input_len
        if record.finish_reason and record.output_tokens is None:
            # Text can be tokenised in more ways than one, so keep the count within what is certain.
            events = len(record.itl_us) // 4 + 1
            counted = min(len(self.tokenizer.encode(record.text or "")), record.asked_output_tokens)
            record.output_tokens = max(events, counted)
            record.counted_by = "tokenizer" if counted > events else "events"
        if not self.keep_text:
            record.text = None
