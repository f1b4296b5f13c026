"""The front page's answer, on runs whose figures are chosen."""

from dataclasses import replace

import pytest
from chosen import row, table, times
from simulated import traffic

from attnsweep.accuracy.drift import Drift, Mean
from attnsweep.accuracy.outputs import OutputVerdict
from attnsweep.compare.runs import upgrades
from attnsweep.report.analysis import analyse
from attnsweep.report.document import Findings, Table, to_markdown
from attnsweep.report.findings import picture
from attnsweep.report.front import between
from attnsweep.report.front.index import index
from attnsweep.schema.notes import note

FLASH_ATTN = {"0.35.0": "3", "0.36.0": "4"}


@pytest.fixture(autouse=True)
def charts(monkeypatch):
    """The lines of each chart by its name, in place of drawing it."""
    drawn = {}

    def keep(name, _title, lines, **_):
        drawn[name] = [(line.group, round(line.ratio.value, 2)) for line in lines]
        return []

    for module in (picture, between):
        monkeypatch.setattr(module, "ratio_chart", keep)
    return drawn


def served(backend, speed, version="0.36.0", kl=None, **labels):
    ran = {"engine_version": version, "attention": backend, "flash_attn_version": FLASH_ATTN[version]}
    cell = {"effective": ran, "dummy_weights": kl is None} | ({"output": drifted(kl)} if kl else {})
    labels = {"attention": backend, "kv_cache": "fp8"} | labels
    return row(labels, times(1 / speed), cell=cell, settings=traffic(concurrency=8))


def drifted(kl):
    drift = Drift(
        prompt_len=6000,
        prompts=16,
        tokens=512,
        p99_kl=1,
        loss_increase=None,
        top5_agreement=1,
        logprob_distance=0,
        mean_kl=Mean(kl, None),
        same_top=Mean(0.9, None),
    )
    return OutputVerdict(verdict="passed", drift=[drift])


def pair(lead, version="0.36.0", **labels):
    return [served("flash_attn", 1, version, **labels), served("flashinfer", lead, version, **labels)]


def run(source, *rows, **fields):
    return table(*rows, **{"source": source, "engine": "vllm", "device": "H100"} | fields)


def front(*runs):
    return index({each.source: analyse(each) for each in runs})


def answers(*runs):
    (found,) = (block for block in front(*runs)[0].blocks if isinstance(block, Findings))
    return found.items


def about(words, *runs):
    (found,) = (each for each in answers(*runs) if words in each.claim)
    return found


MATRIX = run(
    "matrix",
    *pair(1.05),
    served("flash_attn", 0.9, kv_cache="bf16"),
    served("flashinfer", 0.875, kv_cache="bf16"),
)


def test_it_answers_from_the_newest_release_and_says_what_that_holds_for(charts):
    older = run("older", *(each for n in "123" for each in pair(0.5, "0.35.0", seqs=n)))
    scope = front(older, run("small", *pair(1.5)), MATRIX)[0].blocks[0]
    assert all(each in scope for each in ("H100", "vLLM 0.36.0", "dummy weights"))
    assert [ratio for _, ratio in charts["backends"]] == [1.05]
    claims = [each.claim for each in answers(older, MATRIX)]
    assert "FlashInfer is 5.0% faster than FlashAttention 4" in claims[0]
    assert "FP8 cache is 20% faster" in claims[1]
    assert "accuracy was not measured" in claims[2]


def test_another_run_says_where_the_other_backend_leads_unless_it_is_of_another_model_or_unfinished():
    drafting = run("drafting", *pair(0.8, speculation="ngram"))
    found = about("other runs", MATRIX, drafting)
    assert "FlashAttention 4 leads FlashInfer by up to 25%, with n-gram speculation" in found.claim
    assert "The 25% is from drafting" in found.detail
    for other in (replace(drafting, model="another"), replace(drafting, unfinished=note("all_unsupported"))):
        assert "25%" not in " ".join(map(str, answers(MATRIX, other)))


def test_what_fp8_gains_is_taken_from_another_run_or_said_to_be_unmeasured():
    wide = run("wide", *(each for n in "123" for each in pair(1.05, seqs=n)))
    assert "from matrix" in about("20% faster", wide, MATRIX).detail
    assert about("gains in speed was not measured", wide, replace(MATRIX, device="A100"))


def test_what_a_narrow_run_of_the_newest_release_leaves_open_is_taken_from_an_earlier_and_dated():
    older = run("older", *pair(1.05, "0.35.0"), served("flashinfer", 0.7, "0.35.0", kv_cache="bf16"))
    narrow = run("narrow", *pair(1.1))
    assert about("FP8 cache is 50% faster", narrow, older).claim.startswith("On the earlier vLLM 0.35.0, ")
    assert "at concurrency 8 only" in front(narrow, older)[0].blocks[0]


def test_a_larger_gain_from_fp8_in_another_run_is_added_and_a_smaller_is_not():
    def gaining(times):
        rows = (
            served(name, speed, kv_cache=cache)
            for name in ("flash_attn", "flashinfer")
            for cache, speed in (("bf16", 1), ("fp8", times))
        )
        return run("agents", *rows)

    assert (
        "In agents with FlashAttention 4, the FP8 cache is 5.00× faster"
        in about("20% faster", MATRIX, gaining(5)).detail
    )
    assert "In agents" not in about("20% faster", MATRIX, gaining(1.1)).detail


def test_an_answer_from_before_flashattention_4_says_that_it_may_not_hold():
    def scope(version):
        rows = pair(1.1, version)
        for each in rows:
            each.cell.effective["kv_cache"] = "fp8"
        return front(run("one", *rows))[0].blocks[0]

    assert ["From vLLM 0.36" in scope(version) for version in ("0.35.0", "0.36.0")] == [True, False]


def test_the_cost_in_accuracy_names_the_model_that_it_was_measured_on():
    trained = run("kl", served("flash_attn", 1, kl=0.0137), served("flashinfer", 1, kl=0.0172), model="tiny")
    found = about("KL divergence of tiny", MATRIX, trained)
    assert "0.0137 under FlashAttention 4 and 0.0172 under FlashInfer" in found.claim
    assert "The cost for m was not measured" in found.caveat
    listed = [block for section in front(MATRIX, trained)[1:] for block in section.blocks]
    assert sum("0.0172 under FlashInfer" in each for each in listed if isinstance(each, str)) == 1


def test_a_release_is_not_credited_with_a_setting_that_the_runs_asked_for_differently():
    def asking(version, prefix_cache):
        found = served("flash_attn", 1, version)
        asked = {"prefix_cache": prefix_cache}
        cell = replace(found.cell, asked=asked, effective=found.cell.effective | asked)
        return run(version, replace(found, cell=cell))

    apart = [asking("0.35.0", "on"), asking("0.36.0", "off")]
    assert [list(each.changes) for each in upgrades(apart)] == [[("flash_attn_version", "3", "4")]]
    both = run("both", *pair(1, "0.35.0", build="old"), *pair(1, build="new"))
    assert [len(upgrades([*apart, each])) for each in (both, replace(both, model="other"))] == [0, 1]


def test_releases_in_one_run_are_paired_and_those_of_separate_runs_are_not(charts):
    apart = about("On vLLM 0.35.0", MATRIX, run("older", *pair(1.1, "0.35.0")))
    assert "0.35.0, FlashInfer is 10.0% faster than FlashAttention 3" in apart.claim
    assert "0.36.0, FlashInfer is 5.0% faster than FlashAttention 4" in apart.claim
    assert "unpaired" in apart.caveat
    both = run("both", *pair(1.2, "0.35.0", build="old"), *pair(1.0, build="new"))
    together = about("On vLLM 0.35.0", MATRIX, run("older", *pair(1.1, "0.35.0")), both)
    assert "20% faster" in together.claim
    assert "0.36.0, FlashInfer and FlashAttention 4 are equal" in together.claim
    assert "unpaired" not in together.caveat
    assert [ratio for _, ratio in charts["hosts"]] == [1.0, 1.2]


@pytest.mark.parametrize(
    ("labels", "fields"),
    [({"speculation": "ngram"}, {}), ({}, {"model": "another"}), ({}, {"device": "A100"})],
)
def test_an_older_release_counts_only_with_the_same_settings_model_and_gpu(labels, fields):
    assert about("Only vLLM 0.36.0", MATRIX, run("older", *pair(1.1, "0.35.0", **labels), **fields))


def test_another_gpu_stands_beside_the_first_as_unpaired():
    other = run("other", served("flash_attn", 0.5), served("flashinfer", 0.4), device="A100")
    found = about("On A100", MATRIX, other)
    assert ("FlashAttention 4 is 25% faster" in found.claim, "unpaired" in found.caveat) == (True, True)
    (joint,) = (block for each in front(MATRIX, other) for block in each.blocks if isinstance(block, Table))
    assert joint.header[4:] == ["H100 with vLLM 0.36.0 (matrix)", "A100 with vLLM 0.36.0 (other)"]
    assert [[text.split()[0] for text in line[4:]] for line in joint.rows] == [
        ["100", "50.0"],
        ["105", "40.0"],
    ]

    longer = replace(
        other, rows=[replace(each, settings=traffic((9, 9), concurrency=8)) for each in other.rows]
    )
    assert not any(isinstance(block, Table) for each in front(MATRIX, longer) for block in each.blocks)


def test_with_no_backends_it_opens_with_the_largest_run_and_lists_the_rest():
    text = to_markdown(
        front(
            run("one", row("a")),
            run(
                "two <b>",
                row("a", settings=traffic(concurrency=8)),
                row("b", times(0.8), settings=traffic(concurrency=8)),
            ),
        )
    )
    opening, listed = text.split("## Every report")
    assert "FP8" not in text
    assert "b is 25% faster than a" in opening
    assert "(./two%20%3Cb%3E/index.html)" in listed
    assert "the server gives 100 tokens/s" in listed


@pytest.mark.parametrize("backends", [("flashinfer",), ("flash_attn", "flashinfer")])
def test_releases_that_only_one_run_compares_are_neither_unpaired_nor_said_to_share_nothing(backends):
    builds = {"old": "0.35.0", "new": "0.36.0"}.items()
    both = run("both", *(served(name, 1, version, build=b) for b, version in builds for name in backends))
    page = to_markdown(front(both, run("other", served("flashinfer", 1), model="another")))
    assert "unpaired" not in page
    assert "no joint table" not in page
