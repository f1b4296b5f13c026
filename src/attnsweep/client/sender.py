"""Sending one client process's requests when they are due, and recording how each went."""

import asyncio
import itertools
import os
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from time import perf_counter, process_time

import aiohttp

from attnsweep.client.exchange import Exchange, RunningCount
from attnsweep.client.pipes import NEW_SALT, Part, Plan, drop_turns, take_turn
from attnsweep.client.stream import Reply
from attnsweep.client.token_times import token_times
from attnsweep.schema.requests import Allowance, ClientHealth, Measurement, RequestRecord

_TICK_S = 0.05
_TICKS_PER_STALL_CHECK = 4


class Sender:
    """Times in seconds count from `origin`."""

    def __init__(self, plan: Plan, turns_fd: int, session: aiohttp.ClientSession, origin: float) -> None:
        self.plan, self.origin, self._turns_fd, self._session = plan, origin, turns_fd, session
        self.options, self.gave_up = plan.options, False
        self.any_ended = asyncio.Event()
        self._free_slots: asyncio.Queue[float] = asyncio.Queue()  # when each one became free
        for _ in range(plan.slots or 0):
            self._free_slots.put_nowait(0.0)
        self._group = asyncio.TaskGroup()
        self._open: dict[Exchange, asyncio.Task[Reply]] = {}
        self._open_timed: set[asyncio.Task[Reply]] = set()
        self._stalled: set[Exchange] = set()
        self._cutting_off = False
        self._most_open = self._stalls_in_a_row = 0
        self._last_token_at = origin
        self._lags_ms = array("f")
        self._records: list[RequestRecord] = []
        self._untimed: list[RequestRecord] = []
        self._doubted: list[int] = []
        self._running_count = RunningCount()
        self._over = Counter[Allowance]()
        self._exceeded: Allowance | None = None

    async def run(self, dispatch: Callable[[], Awaitable[None]]) -> Part:
        """Returns once `dispatch`, and every request that it started, has ended."""
        watcher = asyncio.create_task(self._watch())
        cpu_before = process_time()
        async with self._group:
            await dispatch()
        watcher.cancel()
        cpu_s = process_time() - cpu_before
        lags = sorted(self._lags_ms) or [0.0]
        health = ClientHealth(
            cpu_s=cpu_s,
            cpu_share=cpu_s / (perf_counter() - self.origin),
            loop_lag_p50_ms=lags[len(lags) // 2],
            loop_lag_p99_ms=lags[int(len(lags) * 0.99)],
        )
        own = Measurement(records=self._records, untimed=self._untimed, health=health, gave_up=self.gave_up)
        own.exceeded = self._exceeded
        return Part(own, self._doubted)

    def now_s(self) -> float:
        return perf_counter() - self.origin

    async def send_timed(self, start_s: float = 0.0, first: int = 0) -> None:
        async for index, due_s, free_s in self.when_due(start_s, first):
            if self._exceeded:
                return
            self.start(index, self.plan.bodies[index], due_s, free_s, timed=True)

    async def when_due(self, start_s: float = 0.0, first: int = 0) -> AsyncIterator[tuple[int, float, float]]:
        """The index of each that this process takes, when it was due, and when its slot became free.

        Those before `first` come last, in the schedule's next round.
        """
        plan = self.plan
        while True:
            free_s = await self.free_slot()
            time_is_up = plan.duration_s and self.now_s() - start_s >= plan.duration_s
            if time_is_up or self.gave_up or (turn := take_turn(self._turns_fd)) is None:
                self.release_slot(free_s)
                return
            rounds, index = divmod(first + turn, len(plan.due_s))
            due_s = start_s + rounds * plan.due_s[-1] + plan.due_s[index]
            await sleep_until(self.origin + due_s)
            yield index, due_s, free_s
            await asyncio.sleep(0)  # in a burst, let arriving tokens be stamped between two sends

    async def in_rounds(
        self, schedule_s: list[float], start_s: float, since_s: float = 0.0
    ) -> AsyncIterator[tuple[int, float, float]]:
        """Like `when_due`, for this process's share of a schedule that repeats, from `since_s` on."""
        for number in itertools.count(self.plan.share, self.plan.shares):
            rounds, index = divmod(number, len(schedule_s))
            if (due_s := start_s + rounds * schedule_s[-1] + schedule_s[index]) < since_s:
                continue
            await sleep_until(self.origin + due_s)
            free_s = await self.free_slot()
            if self.gave_up:
                self.release_slot(free_s)
                return
            yield number, due_s, free_s
            await asyncio.sleep(0)

    async def free_slot(self) -> float:
        """Waits for one, and returns when it became free."""
        return await self._free_slots.get() if self.plan.slots else 0.0

    def release_slot(self, at_s: float) -> None:
        if self.plan.slots:
            self._free_slots.put_nowait(at_s)

    def start(
        self, index: int, body: bytes, due_s: float, free_s: float, *, timed: bool
    ) -> asyncio.Task[Reply]:
        return self.send(self.new_record(index, due_s, free_s), body, timed=timed)

    def new_record(self, index: int, due_s: float, free_s: float) -> RequestRecord:
        return RequestRecord(
            index=index,
            due_s=due_s,
            queue_ms=max(0.0, free_s - due_s) * 1e3,
            send_lag_ms=(self.now_s() - max(due_s, free_s)) * 1e3,
        )

    def send(self, record: RequestRecord, body: bytes, *, timed: bool) -> asyncio.Task[Reply]:
        exchange = Exchange()
        if self.plan.salted:
            body = body.replace(NEW_SALT.encode(), os.urandom(16).hex().encode(), 1)
        task = self._open[exchange] = self._group.create_task(self._send(exchange, body, record, timed))
        if timed:
            self._open_timed.add(task)
        self._most_open = max(self._most_open, len(self._open))
        return task

    def all_answering(self) -> bool:
        """Whether every open request has had its first token."""
        for exchange in self._open:
            exchange.catch_up()
        return all(exchange.reply.first_token_at is not None for exchange in self._open)

    async def timed_ended(self) -> None:
        if self._open_timed:
            await asyncio.wait(self._open_timed)

    async def cut_off(self) -> None:
        """Hang up on the open requests. Their records keep the tokens that had come."""
        await asyncio.sleep(0)  # a task that is cancelled before it starts would leave no record
        self._cutting_off = True
        for task in self._open.values():
            task.cancel()

    async def _send(self, exchange: Exchange, body: bytes, record: RequestRecord, timed: bool) -> Reply:
        prefix = self.options.request_id_prefix
        headers = {"X-Request-Id": f"{prefix}{record.index}"} if timed and prefix is not None else None
        try:
            body = self._running_count.asking(body)
            record.error = await exchange.run(self._session, self.plan.url, body, headers)
            if plain := self._running_count.instead(body, exchange):
                task, exchange = self._open.pop(exchange), Exchange()
                self._open[exchange] = task
                record.error = None  # it stays so if the request is cut off
                record.error = await exchange.run(self._session, self.plan.url, plain, headers)
                self._running_count.refused |= exchange.status == 200
        except asyncio.CancelledError:
            if exchange in self._stalled:
                self._stalled.remove(exchange)
                record.error = f"stalled: no token for {self.options.stall_timeout_s:g} s"
                record.stalled = True
                self._stalls_in_a_row += 1
                self.gave_up |= self._stalls_in_a_row >= self.options.stalled_waves * self._most_open
            elif not self._cutting_off:
                raise
        self._open_timed.discard(self._open.pop(exchange))
        record.ended_s = perf_counter() - self.origin
        if record.turn is None:  # a conversation keeps its slot
            self.release_slot(record.ended_s)
        if record.error is None:
            self._stalls_in_a_row = 0
        self._last_token_at = max(self._last_token_at, exchange.reply.last_token_at)
        (self._records if timed else self._untimed).append(self._filled(record, exchange, timed))
        self.any_ended.set()
        if timed and self._exceeds_an_allowance(record):
            drop_turns(self._turns_fd)
            await self.cut_off()
        return exchange.reply

    def _exceeds_an_allowance(self, record: RequestRecord) -> bool:
        """Of the last record. Each process counts its own, and none whose times or length are in doubt."""
        in_doubt = record.output_tokens is None or self._doubted[-1:] == [len(self._records) - 1]
        if self._exceeded or in_doubt or not self.plan.background:
            return False
        for each in self.plan.background.allowances:
            self._over[each] += (record.latency_ms(each.latency) or 0.0) > each.limit_ms
            if self._over[each] > each.most_over:
                self._exceeded = each
        return self._exceeded is not None

    def _filled(self, record: RequestRecord, exchange: Exchange, timed: bool) -> RequestRecord:
        reply, sent_at = exchange.reply, exchange.sent_at
        if sent_at is not None:
            record.sent_s = sent_at - self.origin
        if record.error is not None:
            return record
        times = None if sent_at is None else token_times(reply, sent_at)
        if times:
            record.ttft_ms, record.e2el_ms, record.itl_us = times.ttft_ms, times.e2el_ms, times.itl_us
        if doubted := timed and times and times.doubted:
            self._doubted.append(len(self._records))
        record.finish_reason = reply.finish_reason
        if usage := reply.usage:
            record.input_tokens = usage.prompt_tokens or record.input_tokens
            record.output_tokens = usage.completion_tokens
            if usage.prompt_tokens_details:
                record.cached_tokens = usage.prompt_tokens_details.cached_tokens or 0
        record.output_tokens = record.output_tokens or reply.token_id_count or None
        if timings := reply.timings:
            record.draft_tokens, record.accepted_tokens = timings.draft_n, timings.draft_n_accepted
            record.cached_tokens = record.cached_tokens or timings.cache_n
        if isinstance(own := reply.server_metrics, dict):
            record.server_queue_ms, record.server_ttft_ms = (
                float(ms) if isinstance(ms := own.get(name), int | float) else None
                for name in ("queue_time_ms", "time_to_first_token_ms")
            )
        if self.options.keep_text or doubted or record.output_tokens is None:
            record.text = reply.text.decode()
        return record

    async def _watch(self) -> None:
        while True:
            for _ in range(_TICKS_PER_STALL_CHECK):
                before = perf_counter()
                await asyncio.sleep(_TICK_S)
                self._lags_ms.append(max(0.0, perf_counter() - before - _TICK_S) * 1e3)
            self._cancel_stalled()

    def _cancel_stalled(self) -> None:
        stale_at = perf_counter() - min(1.0, self.options.stall_timeout_s / 4)
        for exchange in self._open:
            if exchange.reply.last_token_at < stale_at:
                exchange.catch_up()
        self._last_token_at = max([self._last_token_at, *(e.reply.last_token_at for e in self._open)])
        cutoff = perf_counter() - self.options.stall_timeout_s
        for exchange, task in self._open.items():
            # Before its first token, a request is only queued for as long as others get tokens.
            progress_at = exchange.reply.last_token_at or max(exchange.started_at, self._last_token_at)
            if progress_at < cutoff and exchange not in self._stalled:
                self._stalled.add(exchange)
                task.cancel()


async def sleep_until(due_at: float) -> None:
    # The loop's timers count whole milliseconds, and may fire early.
    while (wait_s := due_at - perf_counter()) > 0:
        await asyncio.sleep(max(wait_s, 0.001))
