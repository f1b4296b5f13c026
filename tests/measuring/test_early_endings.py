"""A trial ends once its SLO is sure to be missed, and the search finds what it would have found."""

import pytest
from support import SHAPE, attnsweep, serving, summary, write_runner

from attnsweep import ClientOptions, Load, Workload
from attnsweep.client.measure import Client
from attnsweep.client.target import Target
from attnsweep.metrics.capacity import allowances, missed
from attnsweep.metrics.figures import window_figures
from attnsweep.models.shapes import model_location
from attnsweep.models.tokenizer import Tokenizer
from attnsweep.schema.requests import RequestRecord
from attnsweep.store.folder import open_run
from attnsweep.workloads.sample import sample_requests


def figure(metric, requests, over):
    """At its lowest: those over the limit of 100 ms are barely so, and the others take no time."""
    records = [RequestRecord(index=i, ttft_ms=100.001 * (i < over), e2el_ms=200) for i in range(requests)]
    return window_figures(records, 1)[metric]


@pytest.mark.parametrize("requests", [6, 7, 100, 101, 102, 201, 480])
@pytest.mark.parametrize("metric", ["median_ttft_ms", "p90_ttft_ms", "p99_ttft_ms"])
def test_an_allowance_is_the_most_late_requests_with_which_the_slo_can_be_met(metric, requests):
    (allowed,) = allowances({metric: 100}, requests)
    assert figure(metric, requests, allowed.most_over) <= 100
    # Some requests may have no such figure, which leaves fewer to make up for the late ones.
    for measured in {requests, max(allowed.most_over + 1, requests // 2)}:
        assert figure(metric, measured, allowed.most_over + 1) > 100


def test_no_few_requests_settle_a_mean_or_the_gaps_between_tokens():
    assert not allowances({"mean_ttft_ms": 1, "p99_itl_ms": 1}, 100)


def trial(limits_ms, processes=1, flags=()):
    workload, words = Workload(input_len=(8, 8), output_len=(6, 6)), Tokenizer(model_location(SHAPE))
    load = Load(rate=50, requests=100, steady=True)
    sample = sample_requests(workload, load, words, seed=0)
    with serving("--ttft-ms", 40, "--gap-ms", 20, *flags) as url:
        client = Client(Target(base_url=url), "m", words, ClientOptions(processes=processes))
        allowed = allowances(limits_ms, 100)
        with client.prepare(workload, load, sample.requests, sample.background, allowed) as prepared:
            return prepared.run()


@pytest.mark.parametrize(
    ("metric", "processes"), [("p99_ttft_ms", 1), ("p99_tpot_ms", 1), ("p95_e2el_ms", 2)]
)
def test_the_rest_of_a_missed_trial_is_not_sent(metric, processes):
    found = trial({"p90_e2el_ms": 60_000, metric: 5}, processes)
    assert len(found.records) < 70
    assert not any(record.error for record in [*found.records, *found.untimed])
    (reason,) = missed(found.records, found.duration_s, {metric: 5}, exceeded=found.exceeded)
    assert (reason.code, reason.subject) == ("over_limit_early", metric)


def test_a_trial_within_its_slos_is_whole():
    found = trial({"p99_ttft_ms": 60_000, "median_tpot_ms": 60_000})
    assert (found.exceeded, [each.finish_reason for each in found.records]) == (None, ["length"] * 100)


def searched(tmp_path, flags, **workload):
    workload = {"input_len": 8, "output_len": 3, "arrivals": "even"} | workload
    runner = write_runner(tmp_path, flags, workloads={"w": workload})
    attnsweep("run", runner, "--out", tmp_path / "out")
    ((window,),), (row,) = (
        (s.launch.windows for s in open_run(tmp_path / "out").launches),
        summary(tmp_path / "out"),
    )
    return window.trials, row


def test_a_search_with_trials_cut_short_finds_the_capacity_and_reports_a_whole_one(tmp_path):
    # Four slots, each busy for 200 ms: 20 requests a second.
    flags = "--slots 4 --ttft-ms 100 --gap-ms 50"
    trials, row = searched(tmp_path, flags, limits={"p99_ttft_ms": 250}, duration=2)
    assert "over_limit_early" in {reason.code for each in trials for reason in each.missed}
    assert float(row["capacity_rps"]) == pytest.approx(20, rel=0.1)
    assert [int(row["completed"])] == [each.requests for each in trials if each.best]


def test_where_no_rate_holds_the_last_trial_is_whole(tmp_path):
    trials, row = searched(tmp_path, "--ttft-ms 20", limits={"p99_ttft_ms": 5}, duration=0.3)
    codes = [each.missed[0].code for each in trials]
    assert codes == ["over_limit_early"] * (len(trials) - 1) + ["over_limit"]
    assert (float(row["capacity_rps"]), int(row["completed"])) == (0, trials[-1].requests)
