"""A client process: sends its share of each schedule and times the replies.

It is a process of its own so that nothing else in attnsweep, such as a progress bar, can hold
the interpreter while a token waits to be stamped.
"""

import asyncio
import gc
import os
import sys
from array import array
from time import perf_counter, process_time

import aiohttp
import uvloop

from attnsweep.client.exchange import Exchange
from attnsweep.client.pipes import read_message, take_turn, write_message
from attnsweep.client.records import ClientHealth, Measurement, Plan, RequestRecord

_TICK_S = 0.05
_TICKS_PER_STALL_CHECK = 4


class Sender:
    def __init__(self, plan: Plan, turns_fd: int, session: aiohttp.ClientSession, origin: float) -> None:
        self._plan, self._turns_fd, self._session, self._origin = plan, turns_fd, session, origin
        self._free_slots: asyncio.Queue[float] = asyncio.Queue()  # when each one became free
        for _ in range(plan.slots or 0):
            self._free_slots.put_nowait(origin)
        self._open: dict[Exchange, asyncio.Task[None]] = {}
        self._stalled: set[Exchange] = set()
        self._most_open = self._stalls_in_a_row = 0
        self._last_token_at = origin
        self._lags_ms = array("f")
        self._records: list[RequestRecord] = []
        self._gave_up = False

    async def run(self) -> Measurement:
        watcher = asyncio.create_task(self._watch())
        cpu_before = process_time()
        async with asyncio.TaskGroup() as group:
            await self._dispatch(group)
        watcher.cancel()
        cpu_s = process_time() - cpu_before
        lags = sorted(self._lags_ms) or [0.0]
        health = ClientHealth(
            cpu_s=cpu_s,
            cpu_share=cpu_s / (perf_counter() - self._origin),
            loop_lag_p50_ms=lags[len(lags) // 2],
            loop_lag_p99_ms=lags[int(len(lags) * 0.99)],
        )
        return Measurement(records=self._records, health=health, gave_up=self._gave_up)

    async def _dispatch(self, group: asyncio.TaskGroup) -> None:
        plan = self._plan
        while True:
            free_at = await self._free_slots.get() if plan.slots else self._origin
            if plan.duration_s and perf_counter() - self._origin >= plan.duration_s:
                return
            if self._gave_up or (index := take_turn(self._turns_fd)) is None:
                return
            due_at = self._origin + plan.due_s[index]
            # The loop's timers count whole milliseconds, and may fire early.
            while (wait_s := due_at - perf_counter()) > 0:
                await asyncio.sleep(max(wait_s, 0.001))
            exchange = Exchange()
            record = RequestRecord(
                index=index,
                due_s=plan.due_s[index],
                queue_ms=max(0.0, free_at - due_at) * 1e3,
                send_lag_ms=(exchange.started_at - max(due_at, free_at)) * 1e3,
            )
            self._open[exchange] = group.create_task(self._send(exchange, record))
            self._most_open = max(self._most_open, len(self._open))
            await asyncio.sleep(0)  # in a burst, let arriving tokens be stamped between two sends

    async def _send(self, exchange: Exchange, record: RequestRecord) -> None:
        try:
            record.error = await exchange.run(self._session, self._plan.url, self._plan.bodies[record.index])
        except asyncio.CancelledError:
            if exchange not in self._stalled:
                raise
            self._stalled.remove(exchange)
            record.error = f"stalled: no token for {self._plan.stall_timeout_s:g} s"
            self._stalls_in_a_row += 1
            self._gave_up |= self._stalls_in_a_row >= self._plan.stalled_waves * self._most_open
        del self._open[exchange]
        ended_at = perf_counter()
        if self._plan.slots:
            self._free_slots.put_nowait(ended_at)
        if record.error is None:
            self._stalls_in_a_row = 0
        self._last_token_at = max(self._last_token_at, exchange.reply.last_token_at)
        record.ended_s = ended_at - self._origin
        self._records.append(self._filled(record, exchange))

    def _filled(self, record: RequestRecord, exchange: Exchange) -> RequestRecord:
        reply, sent_at = exchange.reply, exchange.sent_at
        if sent_at is not None:
            record.sent_s = sent_at - self._origin
        if record.error is not None:
            return record
        if sent_at is not None and reply.first_token_at is not None:
            record.ttft_ms = (reply.first_token_at - sent_at) * 1e3
            record.e2el_ms = (reply.last_token_at - sent_at) * 1e3
        record.itl_us = reply.itl_us.tobytes()
        record.finish_reason = reply.finish_reason
        if usage := reply.usage:
            record.input_tokens, record.output_tokens = usage.prompt_tokens, usage.completion_tokens
            if usage.prompt_tokens_details:
                record.cached_tokens = usage.prompt_tokens_details.cached_tokens or 0
        record.output_tokens = record.output_tokens or reply.token_id_count or None
        if timings := reply.timings:
            record.draft_tokens, record.accepted_tokens = timings.draft_n, timings.draft_n_accepted
        if self._plan.keep_text or record.output_tokens is None:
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
        self._last_token_at = max([self._last_token_at, *(e.reply.last_token_at for e in self._open)])
        cutoff = perf_counter() - self._plan.stall_timeout_s
        for exchange, task in self._open.items():
            # Before its first token, a request is only queued for as long as others get tokens.
            progress_at = exchange.reply.last_token_at or max(exchange.started_at, self._last_token_at)
            if progress_at < cutoff and exchange not in self._stalled:
                self._stalled.add(exchange)
                task.cancel()


async def _work(turns_fd: int) -> None:
    plan = read_message(sys.stdin.buffer, Plan)
    # A connection for each request: a server may close a kept-alive one under the next request,
    # and a timed request must not be sent twice.
    connector = aiohttp.TCPConnector(limit=0, force_close=True, ssl=plan.verify_tls, ttl_dns_cache=None)
    async with aiohttp.ClientSession(
        connector=connector,
        headers={"Accept-Encoding": "identity", **plan.headers},
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        gc.collect()
        gc.freeze()  # what is left to collect is then too little to cause a pause
        write_message(sys.stdout.buffer, True)
        origin = read_message(sys.stdin.buffer, float)
        # Our input closes only when the parent is gone.
        asyncio.get_running_loop().add_reader(sys.stdin.fileno(), os._exit, 1)
        measurement = await Sender(plan, turns_fd, session, origin).run()
        asyncio.get_running_loop().remove_reader(sys.stdin.fileno())
        os.set_blocking(sys.stdin.fileno(), True)  # the loop changed that
        gc.unfreeze()
    write_message(sys.stdout.buffer, measurement)


if __name__ == "__main__":
    try:
        while True:
            uvloop.run(_work(int(sys.argv[1])))
    except (EOFError, BrokenPipeError):
        os._exit(1)
