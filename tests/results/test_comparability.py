"""Which rows did other work than the rest, which are paired, and what is said to differ between two."""

from dataclasses import replace

import msgspec
import pytest
from chosen import row
from simulated import traffic

from attnsweep.results.comparability import (
    are_paired,
    on_other_gpus,
    set_apart,
    setting_differences,
    unasked_differences,
    were_interleaved,
)
from attnsweep.results.differences import DRAWS
from attnsweep.results.table import Observation
from attnsweep.results.work import LIKE_CACHE_SHARE, LIKE_LOST_SHARE, Mean, Work
from attnsweep.schema.notes import note
from attnsweep.schema.suite import Setup
from attnsweep.schema.workload import Workload

NATURAL = {"ignore_eos": False}


def sent(steady=False, **fields):
    return msgspec.structs.replace(traffic(steady=steady), **fields)


def did(name, replies=1.0, prompt=100, lost=0.0, cached=None, workload=None, **fields):
    work = Work(reply_share=Mean(replies), input_tokens=Mean(prompt), lost_share=lost, cache_share=cached)
    return row(name, work=work, settings=sent(workload=Workload(**workload or {})), **fields)


def apart(*rows):
    """The standard that each row which is set apart was held against."""
    return {each.cell.name: each.notes[0].subject for each in set_apart(list(rows)) if each.did_other_work}


def test_a_row_that_is_set_apart_is_told_why_before_its_other_notes():
    short, whole = did("short", replies=0.5, notes=[note("own")]), did("whole")
    marked, kept = set_apart([short, whole])
    why, own = marked.notes
    assert (why.code, why.subject, own, kept) == ("other_work", "whole", note("own"), whole)
    (difference,) = why.figures["differences"]
    assert difference.endswith("100% -> 50%")
    assert (whole.contends, marked.contends) == (True, False)


@pytest.mark.parametrize("fault", [{"lost": 0.05}, {"cached": 0.5}, {"replies": 0.9}, {"replies": 1.5}])
def test_the_row_that_did_as_asked_is_the_standard_even_when_outnumbered(fault):
    assert apart(did("a", **fault), did("b", **fault), did("c", cached=0)) == {"a": "c", "b": "c"}


@pytest.mark.parametrize(
    "slight", [{"lost": LIKE_LOST_SHARE}, {"cached": LIKE_CACHE_SHARE}, {"replies": 0.98}]
)
def test_a_slight_fault_does_not_cost_the_majority_its_place(slight):
    assert apart(did("a", prompt=200), did("b", **slight), did("c", **slight)) == {"a": "b"}


def test_cache_hits_are_no_fault_where_prompts_are_meant_to_share_prefixes():
    shared = {"workload": {"prefix_len": 64}}
    hitting = [did(name, cached=0.5, **shared) for name in "bc"]
    assert apart(did("a", prompt=200, cached=0, **shared), *hitting) == {"a": "b"}


def test_with_natural_endings_the_standard_is_what_most_did():
    rows = [did(name, share, workload=NATURAL) for name, share in (("a", 1), ("b", 0.2), ("c", 0.2))]
    assert apart(*rows) == {"a": "b"}


@pytest.mark.parametrize("lengths", [None, (10, 50)])
def test_with_no_majority_the_longest_replies_and_then_the_longest_prompts_set_the_standard(lengths):
    natural = {"workload": NATURAL | {"output_len": lengths}}
    assert apart(did("a", 0.2, prompt=200, **natural), did("b", 0.5, **natural)) == {"a": "b"}
    assert apart(did("a", **natural), did("b", prompt=200, **natural)) == {"a": "b"}


def test_rows_that_failed_or_are_at_another_point_have_no_say_and_get_no_mark():
    failed = [did(name, prompt=50, status="failed") for name in "ab"]
    elsewhere = [did(name, prompt=50, point="q") for name in "cd"]
    assert apart(*failed, *elsewhere, did("e"), did("f", prompt=50)) == {"f": "e"}
    assert set_apart(failed) == failed


def test_a_row_whose_work_is_unknown_is_not_set_apart():
    assert apart(did("a"), did("b"), replace(did("c"), work=None)) == {}


def test_the_majority_of_a_large_sweep_is_still_found():
    rows = [did(f"c{at}", prompt=200 if at < 10 else 100) for at in range(70)]
    assert apart(*rows) == {f"c{at}": "c10" for at in range(10)}


def remedied(before, after):
    """For each difference, whether the reader is told what to do about it."""
    return {each.name: bool(each.remedy) for each in setting_differences(before, after)}


def test_a_baseline_from_before_a_default_changed_is_given_the_one_remedy_that_works():
    old, steady = row(settings=sent()), row(settings=sent(steady=True))
    redrawn = row(settings=sent(steady=True, redraw=True))
    assert remedied(old, steady) == {"steady": True}
    assert remedied(old, redrawn) == {"steady": False, DRAWS: True}
    assert remedied(redrawn, old) == {"steady": True, DRAWS: False}
    for fields in ({"redraw": True}, {"imported": True}):
        assert remedied(row(settings=sent(**fields)), redrawn) == {"steady": True}


def test_sharing_a_gpu_on_one_side_only_is_a_difference_with_a_remedy():
    shared = row(cell={"side_by_side": True})
    assert remedied(row(), shared) == remedied(shared, row()) == {"side_by_side": True}
    assert remedied(shared, shared) == remedied(row(), row(settings=sent(goodput_ms={"ttft": 1}))) == {}


def launched(*places, **fields):
    """Each place is a launch's machine and its start. They are in the order of their blocks."""
    made = [
        Observation(block=block, machine=machine, started=started, figures={})
        for block, (machine, started) in enumerate(places)
    ]
    return replace(row(**fields), observations=made)


def test_rows_took_turns_if_no_block_was_returned_to_on_any_machine():
    assert were_interleaved(launched("m1", "m4"), launched("m2", "m3"))
    assert not were_interleaved(launched("m1", "m2"), launched("m3", "m4"))
    assert were_interleaved(launched("m1", "n2"), launched("m3", "n4"))


def test_only_a_block_that_both_hold_can_be_on_other_gpus():
    assert on_other_gpus(launched("m1", "m2"), launched("m1", "n2"))
    assert not on_other_gpus(launched("m1", "n2"), launched("m1", "n2"))
    assert not on_other_gpus(launched("m1"), launched("m1", "n2"))


def test_rows_of_two_runs_are_paired_only_by_a_draw_of_arrivals_that_both_have():
    def paired(*sides):
        return are_paired(*(row(settings=sent(**fields), run=object()) for fields in sides))

    drawn = {"redraw": True}
    assert paired(drawn, drawn)
    for other in ({}, drawn | {"imported": True}):
        assert [paired(drawn, other), paired(other, drawn)] == [False, False]


def test_a_setting_that_follows_from_what_was_asked_is_not_called_unasked():
    def unasked(labels="a", **fields):
        was, now = (dict.fromkeys(["page_size", "moe_config", "cuda_graphs"], each) for each in "12")
        cells = row(cell={"effective": was}).cell, row(labels, cell={"effective": now} | fields).cell
        return [each.name for each in unasked_differences(*cells)]

    assert unasked() == ["page_size", "moe_config", "cuda_graphs"]
    assert unasked(asked={"attention": "flashinfer"}) == ["moe_config", "cuda_graphs"]
    assert unasked({"model": "other"}) == ["cuda_graphs"]
    assert unasked(setup=Setup(model="m", args={"--page-size": 2})) == ["moe_config", "cuda_graphs"]
    eager = {"setup": Setup(model="m", args={"--eager": True}), "flag_effects": {"--eager": "cuda_graphs"}}
    assert unasked(**eager) == ["page_size", "moe_config"]
