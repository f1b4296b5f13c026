"""The real capacity search against simulated servers of known speed. Run it for the table in the docs."""

import bisect
import functools
import heapq
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from attnsweep.measuring.search import search
from attnsweep.metrics.capacity import searched_figures
from attnsweep.metrics.steady import steady_window
from attnsweep.schema.launch import Window
from attnsweep.schema.requests import ClientHealth, Measurement, RequestRecord
from attnsweep.schema.suite import Point
from attnsweep.schema.workload import Load, Workload
from attnsweep.workloads.arrivals import longest_first
from attnsweep.workloads.requests import Request

RATE = 30.0  # the most requests that each server completes in a second


def slots(count, first_token_at_once=False):
    """So many requests are served at once, and the rest queue."""

    def serve(due_s, lengths, mean_len):
        free_s, token_s = [0.0] * count, count / RATE / mean_len
        for at_s, length in zip(due_s, lengths, strict=True):
            start_s = max(at_s, free_s[0])
            heapq.heapreplace(free_s, start_s + length * token_s)
            yield (at_s if first_token_at_once else start_s) + token_s, start_s + length * token_s

    return serve


def batching(due_s, lengths, mean_len, most=64, fixed_s=0.02):
    """Each step gives a token to every running reply, and takes longer the more there are."""
    stream_s = (most / RATE / mean_len - fixed_s) / most
    times, running, now_s, step, waiting = [[0.0, 0.0] for _ in due_s], [], 0.0, 0, 0
    while waiting < len(due_s) or running:
        now_s, joined = now_s if running else max(now_s, due_s[waiting]), waiting
        while waiting < len(due_s) and due_s[waiting] <= now_s and len(running) < most:
            heapq.heappush(running, (step + lengths[waiting], waiting))
            waiting += 1
        now_s, step = now_s + fixed_s + stream_s * len(running), step + 1
        for index in range(joined, waiting):
            times[index][0] = now_s
        while running and running[0][0] == step:
            times[heapq.heappop(running)[1]][1] = now_s
    return times


SERVERS = {
    "one at a time": (slots(1), (8, 8)),
    "queues after the first token": (slots(3, first_token_at_once=True), (8, 8)),
    "batches": (batching, (32, 32)),
    "batches, quick steps": (functools.partial(batching, most=16, fixed_s=0.007), (64, 64)),
    "batches, unlike lengths": (batching, (2, 62)),
}


@dataclass
class Bench:
    serve: object
    lengths: tuple
    seed: int
    refuses: object = None  # told a request's number and the rate
    sent: int = 0
    server: object = field(default_factory=lambda: SimpleNamespace(exit_code=lambda: None))

    @property
    def prompts(self):
        drawn = np.random.default_rng(self.seed).integers(*self.lengths, size=4096, endpoint=True)
        requests = [Request("", 16, int(length)) for length in drawn]
        return SimpleNamespace(timed=lambda _: requests, suite=SimpleNamespace(seed=self.seed))

    def measure(self, point, sample, _allowances):
        drawn, load = sample(False), point.load
        timed, count = drawn.requests, len(drawn.requests)
        untimed = longest_first(drawn.background) if load.steady else []
        rounds_s = [
            n // count * timed[-1].at_s + timed[n % count].at_s for n in range(count + 2 * len(untimed))
        ]
        opened_s = self.ramp_s(rounds_s, untimed) if load.steady else 0.0
        start, closed_s = min(bisect.bisect(rounds_s, opened_s), len(untimed)), opened_s + timed[-1].at_s
        end = start + count
        sent = [*untimed[:start], *(timed[n % count] for n in range(start, end)), *untimed[start:]]
        due_s, lengths = rounds_s[: len(sent)], [each.output_len for each in sent]
        times = self.serve(due_s, lengths, sum(self.lengths) / 2)
        records = [self.record(*each, load.rate) for each in zip(due_s, lengths, times, strict=True)]
        measurement = Measurement(
            records=records[start:end],
            untimed=records[:start] + records[end:],
            health=ClientHealth(),
            window_s=(opened_s, closed_s) if load.steady else None,
        )
        steady = steady_window(measurement, load)
        window = Window(point="p", duration_s=measurement.duration_s, client=ClientHealth(), steady=steady)
        return window, measurement

    def ramp_s(self, due_s, untimed):
        """As in the client, it is over once all that were sent before the first reply ended have ended."""
        lengths = [each.output_len for each in untimed]
        ends_s = [end_s for _, end_s in self.serve(due_s[: len(lengths)], lengths, sum(self.lengths) / 2)]
        return max(ends_s[: bisect.bisect(due_s, min(ends_s))])

    def record(self, due_s, length, times_s, rate):
        self.sent += 1
        if self.refuses and self.refuses(self.sent, rate):
            return RequestRecord(index=self.sent, error="HTTP 503: overloaded", due_s=due_s, ended_s=due_s)
        first_s, end_s = times_s
        return RequestRecord(
            index=self.sent,
            due_s=due_s,
            sent_s=due_s,
            ended_s=end_s,
            ttft_ms=(first_s - due_s) * 1e3,
            e2el_ms=(end_s - due_s) * 1e3,
            itl_us=np.uint32((end_s - first_s) * 1e6 / max(1, length - 1)).tobytes() * (length - 1),
            output_tokens=length,
            finish_reason="length",
        )


def searched(bench, duration_s, steady=False, limits_ms=None, first_rate=4.0, draw=None):
    """The point, and the window and records that a launch would store."""
    point = Point(
        name="p",
        workload_name="w",
        workload=Workload(input_len=(16, 16), output_len=bench.lengths),
        load=Load(duration_s=duration_s, steady=steady),
        goodput_ms={"ttft": 60_000},
        limits_ms=limits_ms or {"p99_ttft_ms": 60_000},
    )
    window, measurement = search(bench, point, first_rate, lambda _: None, draw=draw)
    return window, measurement.records, point


def share_found(server, duration_s, steady, seed):
    bench = Bench(*SERVERS[server], seed)
    return (
        searched_figures(*searched(bench, duration_s, steady, first_rate=3 + seed % 5))["capacity_rps"] / RATE
    )


def tight_capacity(seed, duration_s=20, draw=None):
    """Of a server with no noise of its own, under a limit that a bunch of arrivals can break."""
    bench = Bench(*SERVERS["batches, quick steps"], seed)
    found = searched(bench, duration_s, True, {"p99_ttft_ms": 500}, first_rate=20, draw=draw)
    return searched_figures(*found)["capacity_rps"]


if __name__ == "__main__":
    cases = [(duration_s, steady) for duration_s in (2, 20) for steady in (False, True)]
    print("| Server |", " | ".join(f"{s} s{', steady' * steady}" for s, steady in cases), "|")
    print("|---" * 5 + "|")
    for name in SERVERS:
        found = [[share_found(name, *case, seed) for seed in range(40)] for case in cases]
        print(f"| {name.capitalize()} |", " | ".join(f"{min(f):.2f} to {max(f):.2f}" for f in found), "|")
    for duration_s in (8, 20, 60):
        rates = [tight_capacity(seed, duration_s) for seed in range(40)]
        print(
            f"Under a tight limit, {duration_s} s: {min(rates):.1f} to {max(rates):.1f} requests/s,",
            f"with a standard deviation of {np.std(np.log(rates), ddof=1):.1%}",
        )
