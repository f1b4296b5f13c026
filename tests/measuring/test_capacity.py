"""The search runs against simulated servers that complete 30 requests a second."""

import pytest
from capacity_simulation import RATE, SERVERS, Bench, searched, share_found, slots, tight_capacity
from msgspec.structs import replace

from attnsweep.compare.winners import answers
from attnsweep.metrics.capacity import best_trial_notes, search_notes, searched_figures
from attnsweep.metrics.figures import window_figures
from attnsweep.results.differences import Traffic
from attnsweep.results.table import CellResult, Observation, Results, Row
from attnsweep.schema.launch import Trial
from attnsweep.schema.notes import quoted, sentences

both_ways = pytest.mark.parametrize("steady", [False, True])


def queue(seed=1, lengths=(8, 8), **options):
    return Bench(slots(1), lengths, seed, **options)


def capacity_of(found):
    return searched_figures(*found)["capacity_rps"]


def said(found):
    return " ".join(sentences(search_notes(found[0].trials)))


@both_ways
@pytest.mark.parametrize("server", SERVERS)
def test_a_generous_limit_finds_the_rate_that_the_server_completes(server, steady):
    assert 0.85 < share_found(server, 20, steady, seed=0) < 1.05


@both_ways
@pytest.mark.parametrize("server", ["one at a time", "queues after the first token"])
def test_in_a_short_trial_a_bunch_of_arrivals_is_neither_overload_nor_capacity(server, steady):
    shares = [share_found(server, 1, steady, seed) for seed in range(6)]
    assert 0.75 < min(shares) <= max(shares) < 1.07


def test_a_steady_trial_of_a_few_replies_length_is_not_misled_by_where_arrivals_bunch():
    shares = [share_found("batches, quick steps", 2, True, seed) for seed in range(20)]
    assert 0.85 < min(shares) <= max(shares) < 1.02


class Stalling(Bench):
    """It is idle up to 10 requests/s. A little faster, it stalls towards a trial's end, and then for good."""

    def measure(self, point, sample, allowances):
        rate = point.load.rate
        stall_s = 0 if rate <= 10 else 1 if rate < 10.5 else 99

        def serve(due_s, *_):
            return [(at_s + 0.01 + stall_s * (at_s > 1.6),) * 2 for at_s in due_s]

        self.serve = serve
        return super().measure(point, sample, allowances)


def test_a_stall_in_the_fastest_held_trial_does_not_undo_what_a_slower_one_showed():
    window, records, point = searched(Stalling(None, (1, 1), seed=1), 2, steady=True, first_rate=5)
    assert max(trial.rate for trial in window.trials if not trial.missed) > 10
    assert capacity_of((window, records, point)) == pytest.approx(10)
    assert len(records) == 20


@both_ways
def test_capacity_and_goodput_never_exceed_throughput(steady):
    found = searched_figures(*searched(queue(), 1.5, steady, {"p99_ttft_ms": 2000}))
    assert found["request_goodput"] <= found["capacity_rps"] <= found["request_throughput"] <= RATE * 1.01


def test_a_trial_about_as_short_as_a_reply_is_remarked_on():
    found = searched(Bench(*SERVERS["batches"], seed=0), 2)
    assert capacity_of(found) < RATE
    assert "Raise `duration` to" in sentences(best_trial_notes(*found))[0]


def test_a_tight_limit_is_met_at_a_lower_rate():
    found = searched_figures(*searched(queue(), 10, limits_ms={"p99_ttft_ms": 150}))
    assert found["p99_ttft_ms"] <= 150
    assert 5 < found["capacity_rps"] < 22


@both_ways
def test_one_refused_request_does_not_lower_the_capacity(steady):
    found = searched(queue(refuses=lambda number, _: number == 5), 3, steady)
    assert capacity_of(found) == capacity_of(searched(queue(), 3, steady))
    assert "at 4 requests/s was repeated" in said(found)


def test_the_reader_is_told_when_refusals_set_the_capacity():
    found = searched(queue(refuses=lambda number, rate: rate > 10 and number % 20 == 0), 5)
    assert 9 < capacity_of(found) <= 10
    assert "limited by failed requests, and not by latency" in said(found)
    assert "HTTP 503" in said(found)


def test_a_limit_with_no_samples_is_not_met():
    found = searched(queue(lengths=(1, 1)), 2, limits_ms={"p99_tpot_ms": 30})
    assert (capacity_of(found), len(found[0].trials)) == (0, 1)
    assert "p99 TPOT could not be measured" in said(found)
    assert window_figures(found[1], 2, {"tpot": 30})["request_goodput"] == 0


def test_a_stored_search_is_judged_by_its_records():
    window, records, point = searched(queue(), 1.5)
    stored = replace(window, trials=[Trial(rate=36.3, requests=54, missed=[])])
    assert capacity_of((stored, records, point)) <= RATE * 1.01

    window, records, point = searched(queue(lengths=(1, 1)), 2)
    point = replace(point, limits_ms={"p99_tpot_ms": 0.01})
    assert capacity_of((window, records, point)) == 0
    assert "could not be measured" in sentences(best_trial_notes(window, records, point))[0]

    ended = Trial(rate=40, requests=60, missed=[quoted("1 requests failed")])
    assert "where 1 requests failed" in said([replace(stored, trials=[*stored.trials, ended])])


def test_a_launch_with_no_capacity_counts_against_its_cell():
    traffic = Traffic(
        name="p",
        workload_name="w",
        workload=(p := searched(queue(), 1)[2]).workload,
        load=p.load,
        limits_ms=p.limits_ms,
    )
    rows = [
        Row(
            cell=CellResult(name=name, labels={"x": name}),
            point="p",
            workload="w",
            settings=traffic,
            status="ok",
            observations=[
                Observation(block=at, figures={"capacity_rps": rate}) for at, rate in enumerate(rates)
            ],
        )
        for name, rates in {"a": [25, 25.1, 24.9], "b": [50, 0, 50]}.items()
    ]
    (answer,) = answers(Results(name="", source="", model="m", axes={"x": ["a", "b"]}, rows=rows))
    (rival,) = answer.rivals
    assert (rival.ratio.value, rival.ratio.launches, rival.beaten) == (pytest.approx(4 / 3), 3, False)


def test_only_blocks_that_draw_their_own_arrivals_show_that_luck():
    same, own = ([tight_capacity(0, 8, draw) for draw in draws] for draws in ([None] * 4, range(4)))
    assert len(set(same)) == 1
    assert max(own) > 1.04 * min(own)
