"""The figures of one measurement, under the names that `vllm bench serve` gives them."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from attnsweep.schema.launch import Steady
from attnsweep.schema.metrics import PERCENTILES
from attnsweep.schema.requests import RequestRecord
from attnsweep.schema.workload import Load

Figures = dict[str, float | None]

_QUANTILES = 500


def itl_ms(records: Iterable[RequestRecord]) -> NDArray[np.float64]:
    return np.frombuffer(b"".join(record.itl_us for record in records), np.uint32) / 1e3


def window_figures(
    records: Sequence[RequestRecord],
    duration_s: float,
    limits_ms: Mapping[str, float] | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    steady: Steady | None = None,
) -> Figures:
    """Throughput is that of `records`, or in a `steady` window, that of all requests inside it."""
    done = [record for record in records if record.error is None]
    input_tokens = sum(record.input_tokens or 0 for record in done)
    output_tokens = sum(record.output_tokens or 0 for record in done)
    timed = _timed(done)
    gaps_ms = itl_ms(timed)

    served = (steady.requests, steady.input_tokens, steady.output_tokens) if steady else None
    requests, tokens_in, tokens_out = served or (len(done), input_tokens, output_tokens)
    served_s = duration_s + (steady.prefill_owed_s if steady else 0.0)
    timed_tokens = sum(record.output_tokens or 0 for record in timed)
    good_share = sum(_meets(r, limits_ms) for r in timed) / max(1, len(timed)) if limits_ms else 0.0

    def per_second(count: float) -> float | None:
        return count / served_s if done and duration_s else None

    result: Figures = {
        "duration": duration_s,
        "completed": len(done),
        "failed": len(records) - len(done),
        "total_input_tokens": input_tokens,
        "total_output_tokens": output_tokens,
        "request_throughput": per_second(requests),
        "request_goodput": per_second(requests * good_share) if limits_ms and timed else None,
        "output_throughput": per_second(tokens_out),
        "total_token_throughput": per_second(tokens_in + tokens_out),
        "tokens_per_event": timed_tokens / (len(gaps_ms) + len(timed)) if timed else None,
    }
    samples = {
        "ttft": np.array([record.ttft_ms for record in timed]),
        "tpot": np.array([pace for record in timed if (pace := record.tpot_ms) is not None]),
        "itl": gaps_ms,
        "e2el": np.array([record.e2el_ms for record in timed]),
        "queue": np.array([record.queue_ms for record in done]),
        "send_lag": np.array([record.send_lag_ms for record in done]),
    }
    for name, values in samples.items():
        result |= _latency_figures(name, values, percentiles)
    return result


def without_queue(figures: Figures) -> Figures:
    """For a closed loop, whose requests are due when a slot is free, and so wait for nothing."""
    return {name: None if name.endswith("_queue_ms") else value for name, value in figures.items()}


def quantiles(records: Sequence[RequestRecord]) -> dict[str, NDArray[np.float64]]:
    """TTFT and ITL at evenly spaced ranks: their distributions, in a size that doesn't grow with the run."""
    timed = _timed(records)
    samples = {"ttft": np.array([record.ttft_ms for record in timed]), "itl": itl_ms(timed)}
    ranks = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    for values in samples.values():
        values.sort()
    return {
        name: values[(ranks * len(values)).astype(int)] for name, values in samples.items() if len(values)
    }


def peaks(records: Sequence[RequestRecord], *, as_vllm: bool = False) -> Figures:
    """The most output tokens in one whole second, and the most requests open at one instant.

    vLLM counts a request as open in every second that it touches.
    """
    if not (timed := _timed(records)):
        return {"max_output_tokens_per_s": None, "max_concurrent_requests": None}
    sent_s = np.array([record.sent_s for record in timed])
    ended_s = np.sort([record.ended_s for record in timed])
    tokens, touching = np.zeros((2, int(ended_s[-1]) + 2))
    for record, start_s in zip(timed, sent_s - sent_s.min(), strict=True):
        seconds = (start_s + np.cumsum([record.ttft_ms or 0.0, *itl_ms([record])]) / 1e3).astype(int)
        np.add.at(tokens, seconds, (record.output_tokens or len(seconds)) / len(seconds))
        touching[int(start_s) : seconds[-1] + 1] += 1
    still_open = np.arange(1, len(timed) + 1) - np.searchsorted(ended_s, np.sort(sent_s), side="right")
    most_open = (touching if as_vllm else still_open).max()
    return {"max_output_tokens_per_s": float(tokens.max()), "max_concurrent_requests": int(most_open)}


def _timed(records: Iterable[RequestRecord]) -> list[RequestRecord]:
    return [record for record in records if record.error is None and record.ttft_ms is not None]


def _meets(record: RequestRecord, limits_ms: Mapping[str, float]) -> bool:
    return all((ms := record.latency_ms(name)) is not None and ms <= most for name, most in limits_ms.items())


def _latency_figures(name: str, values: NDArray[np.float64], percentiles: Sequence[float]) -> Figures:
    keys = _keys(name, *percentiles)
    if not len(values):
        return dict.fromkeys(keys)
    # What NumPy's mean, std and percentile give, without an overhead that is much of opening a run.
    ordered, last, mean = np.sort(values), len(values) - 1, float(values.sum()) / len(values)
    found = [mean, math.sqrt(np.square(values - mean).sum() / len(values))]
    for percentile in (50, *percentiles):
        at, part = divmod(last * percentile / 100, 1)
        below, above = ordered.item(int(at)), ordered.item(min(int(at) + 1, last))
        found.append(below + (above - below) * part)
    return dict(zip(keys, found, strict=True))


@functools.cache
def _keys(name: str, *percentiles: float) -> list[str]:
    return [f"{each}_{name}_ms" for each in ("mean", "std", "median", *map("p{:g}".format, percentiles))]


def queue_figures(records: Sequence[RequestRecord], load: Load, percentiles: Sequence[float]) -> Figures:
    """There is a queue only behind a cap, and a wait in it is a latency only at a rate."""
    if not load.concurrency:
        return {}
    done = [record for record in records if record.error is None]
    waits_ms = [queue_time_ms(record) for record in done]
    found = _latency_figures("client_queue_time", np.array(waits_ms), percentiles)
    if load.paced:
        whole_ms = [queue_time_ms(record) + record.e2el_ms for record in done if record.e2el_ms is not None]
        found |= _latency_figures("e2el_including_client_queue", np.array(whole_ms), percentiles)
    return found


def queue_time_ms(record: RequestRecord) -> float:
    return record.queue_ms + record.send_lag_ms


def probe_figures(probes_ms: Sequence[float | None]) -> Figures:
    if not probes_ms:
        return {}
    done = [latency_ms for latency_ms in probes_ms if latency_ms is not None]
    ranks = {"median": 50, "p99": 99, "max": 100} if done else {}
    return {"probe_completed": len(done), "probe_failed": len(probes_ms) - len(done)} | {
        f"probe_{name}_e2el_ms": float(np.percentile(done, rank)) for name, rank in ranks.items()
    }
