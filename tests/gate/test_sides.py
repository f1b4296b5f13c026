"""Which rows the gate holds against each other, and when it refuses."""

from dataclasses import replace
from pathlib import Path

import pytest
from chosen import RATE, TTFT, row, table, times
from simulated import traffic

from attnsweep.base.errors import UserError
from attnsweep.config.rules import read_gate, rules_from_flags
from attnsweep.gate import folders
from attnsweep.gate.folders import Side, gate_folders, joined
from attnsweep.gate.pairing import line_up, side
from attnsweep.gate.verdict import Check, Verdict
from attnsweep.history.runs import DatedRun
from attnsweep.results.titles import title
from attnsweep.results.work import Mean, Work
from attnsweep.schema.notes import note
from attnsweep.schema.suite import GateRules

DRIFTING = (100, 120, 140)
RULES = GateRules(metrics=[TTFT])


def refusal(call, *arguments):
    with pytest.raises(UserError) as raised:
        call(*arguments)
    return str(raised.value)


def reasons(*sides):
    return refusal(line_up, *sides).split("\n  ")[1:]


def at(point, rate, labels="a"):
    return row(labels, point=point, settings=traffic(rate=rate))


def test_a_side_is_the_cells_with_one_value_as_if_that_axis_were_not_there():
    run = table(*(row({"build": build, "kv": kv}, [len(build)]) for build in ("old", "newer") for kv in "pq"))
    cut = side(run, "build", "newer")
    assert (cut.source, cut.axes) == ("run:build=newer", {"kv": ["p", "q"]})
    assert cut.rows == [row({"kv": kv}, [5]) for kv in "pq"]
    assert refusal(side, run, "biuld", "old").startswith("run has no axis 'biuld'. Did you mean 'build'")
    assert refusal(side, run, "build", "odl").startswith("run: build has no value 'odl'. Did you mean 'old'")


def test_rows_are_matched_by_cell_and_point_in_any_order():
    rows = [at("p", 1), at("q", 2), at("p", 1, "b"), at("p", 1, "c")]
    assert line_up(table(*rows), table(*rows[2::-1])) == [*zip(rows, [*rows[:3], None], strict=True)]


def test_unlike_ground_axes_or_workloads_are_all_named():
    before = table(row({"x": "a", "y": "b"}), source="old")
    assert refusal(line_up, before, table(row({}), model="n", source="new")) == (
        "old and new can't be compared:\n  model: m -> n\n  axes: x, y -> none"
    )
    assert reasons(table(at("p", 1), at("p", 1, "b")), table(at("p", 2), at("p", 2, "b"))) == [
        "workload w: rate: 1 -> 2"
    ]


def test_a_point_under_another_name_is_told_by_its_settings_and_a_missing_one_by_its_name():
    before = table(at("p", 1), at("q", 2), at("r", 3, "b"))
    assert reasons(before, table(at("p", 1), at("r", 3), at("r", 3, "b"), device="B")) == [
        "device: GPU -> B",
        "workload w: rate: 2 -> 3",
    ]
    assert reasons(before, table(at("p", 1))) == ["workload w: the candidate has no point q"]
    assert reasons(table(at("p", 1)), table(at("q", 1))) == ["workload w: the candidate has no point p"]


def test_other_work_is_refused_unless_the_candidate_is_broken_anyway():
    before, short = table(row(work=Work(reply_share=Mean(1)))), row(work=Work(reply_share=Mean(0.5)))
    assert reasons(before, table(short)) == ["a at p: share of the output tokens given: 100% -> 50%"]
    for status in ("degraded", "failed"):
        assert line_up(before, table(replace(short, status=status)))[0][1].status == status
    assert line_up(table(replace(short, status="failed")), before)[0][1] == before.rows[0]


def test_imported_results_are_matched_by_their_settings_and_may_lack_a_point():
    ours, theirs = table(at("p", 1), at("q", 2)), table(at("rate=2", 2, {"folder": "any"}), imported=True)
    assert line_up(ours, theirs) == [(ours.rows[0], None), (ours.rows[1], theirs.rows[0])]
    assert line_up(theirs, ours) == [(theirs.rows[0], ours.rows[1])]
    assert line_up(theirs, table(at("rate=2", 2, {"folder": "other"}), imported=True))[0][1] is None


def test_imported_folders_are_matched_to_cells_by_name_or_by_their_values():
    ours = table(*(row({"attention": "Flash_Attn", "kv": kv}) for kv in ("bf16", "fp8")))

    def theirs(*names):
        return table(*(row({"folder": name}, cell={"name": name}) for name in names), imported=True)

    for name in ("flash-attn-FP8", "KV=FP8-backend=flash_attn"):
        imported = theirs("other", name)
        assert [found for _, found in line_up(ours, imported)] == [None, imported.rows[1]]
        assert [found for _, found in line_up(imported, ours)] == [None, ours.rows[1]]
    for sides in ((ours, theirs("flash-attn-fp4")), (theirs("kv=fp8"), ours)):
        assert refusal(line_up, *sides).endswith("for the cells: Flash_Attn-bf16, Flash_Attn-fp8.")
    assert line_up(theirs("a"), table()) == [(theirs("a").rows[0], None)]


def test_a_side_is_a_folder_or_one_value_of_its_axis(tmp_path):
    assert Side.parse("a:b/run:--flag=k=v") == Side(Path("a:b/run"), ("--flag", "k=v"))
    (odd := tmp_path / "run:x=a").mkdir()
    for text in ("run", "run:1", "x=a", str(odd)):
        assert Side.parse(text) == Side(Path(text))


def test_flags_become_the_gates_rules():
    flags = rules_from_flags(
        [f"{TTFT},p99_ttft_ms", "p90_ttft_ms"],
        ["1%", "2%", f"{TTFT}=5%", "4%"],
        [f"{TTFT}=500"],
        tolerance="20%",
        drift=None,
    )
    assert read_gate(flags, GateRules(drift=0.5)) == GateRules(
        metrics=[TTFT, "p99_ttft_ms", "p90_ttft_ms"],
        threshold=0.04,
        thresholds={TTFT: 0.05},
        limits={TTFT: 500},
        tolerance=0.2,
        drift=0.5,
        given=["metrics", "threshold"],
    )


def test_a_bad_flag_is_named():
    def said(metrics=(), thresholds=(), limits=(), **shares):
        return refusal(read_gate, rules_from_flags(metrics, thresholds, limits, **shares), GateRules())

    assert said(["nope"]).startswith("--metric: ")
    assert said(thresholds=["x"]).startswith("--threshold: ")
    assert said(thresholds=[f"{TTFT}=x"]).startswith(f"--threshold {TTFT}=x: ")
    assert said(limits=[f"{TTFT}=1=2"]).startswith(f"--limit {TTFT}=1=2: ")
    assert said(drift="x").startswith("--drift: ")
    assert said(tolerance="1%").startswith("gate: ")


@pytest.fixture
def gated(monkeypatch):
    """The gate, on folders that hold the results given under their names."""

    def on(baseline, candidate=None, limits=(), **held):
        def opened(path):
            return replace(held[path.name], source=path.name)

        monkeypatch.setattr(folders, "open_results", opened)
        sides = Side.parse(baseline), candidate and Side.parse(candidate)
        return gate_folders(*sides, rules_from_flags([], [], limits))

    return on


def sweep(factor=1.1, **fields):
    rules = GateRules(metrics=[TTFT], axis="x", threshold=0.05)
    return table(row("a", DRIFTING), row("b", times(factor, DRIFTING)), **{"gate": rules} | fields)


def test_one_run_is_gated_along_its_runners_axis(gated):
    verdict = gated("run", run=sweep())
    assert (verdict.baseline, verdict.candidate, verdict.exit_code) == ("run:x=a", "run:x=b", 1)
    assert "run is neither" in refusal(lambda: gated("run", run=sweep(gate=RULES)))
    assert "run is neither" in refusal(lambda: gated("run:x=a", run=sweep()))


def test_only_two_sides_of_one_sweep_are_paired(gated):
    assert gated("run:x=a", "run:x=b", run=sweep()).exit_code == 1
    assert gated("run:x=a", "other:x=b", run=sweep(), other=sweep()).exit_code == 3
    assert gated("run:x=a", "run:x=b", run=sweep(imported=True)).exit_code == 3


def test_the_candidates_rules_apply_unless_it_was_imported(gated):
    strict, lenient = RULES, GateRules(metrics=[TTFT], threshold=0.5)
    for imported, code in ((False, 0), (True, 1)):
        new = table(row("a", times(1.2)), gate=lenient, imported=imported)
        assert gated("old", "new", old=table(row(), gate=strict), new=new).exit_code == code


def test_the_same_launches_on_both_sides_are_held_only_to_limits(gated):
    run = table(row(), row("b", status="failed"), gate=RULES)
    assert "run and copy are the same launches" in refusal(lambda: gated("run", "copy", run=run, copy=run))
    verdict = gated("run", "copy", [f"{TTFT}=500"], run=run, copy=run)
    assert (verdict.baseline, verdict.candidate, verdict.notes) == ("run", "copy", [note("limits_alone")])
    assert [(check.cell, check.outcome) for check in verdict.checks] == [("a", "pass"), ("b", "broken")]


def test_imported_results_are_the_same_launches_only_by_their_path(gated):
    run = table(row(), gate=RULES, imported=True)
    assert gated("run", "twin", run=run, twin=run).exit_code == 0
    assert "the same launches" in refusal(lambda: gated("run", "run", run=run))
    assert gated("run", "twin", run=table(), twin=table()).exit_code == 3


def test_a_sweep_that_may_add_launches_passes_early_only_on_stronger_evidence(gated):
    def code(asked=3, **rules):
        rules = GateRules(metrics=[RATE], **{"axis": "x"} | rules)
        run = table(row("a"), row("b", (98.5, 100, 101.5)), gate=rules, asked_launches=asked)
        return gated("run:x=a", "run:x=b", run=run).exit_code

    assert [code(), code(most_launches=4), code(4, most_launches=3)] == [3] * 3
    assert [code(most_launches=3), code(confirm=False), code(axis=None)] == [0] * 3


@pytest.fixture
def against_history(monkeypatch, tmp_path):
    """The gate on one night, in a history of the nights that are given."""

    def on(nights, name, accepted=(), limits=(), choice=None):
        held = {str(at): replace(each, source=str(tmp_path / str(at))) for at, each in enumerate(nights)}
        runs = [DatedRun(key, None, each, accepted=key in accepted) for key, each in held.items()]
        monkeypatch.setattr(folders, "is_history", lambda path: path == tmp_path)
        monkeypatch.setattr(folders, "read_runs", lambda path: path == tmp_path and (runs, [note("read")]))
        monkeypatch.setattr(folders, "open_results", lambda path: held[path.name])
        sides = Side(tmp_path, choice), Side(tmp_path / name, choice)
        return gate_folders(*sides, rules_from_flags([], [], limits))

    return on


def nightly(*factors):
    return [table(row("a", times(each)), gate=RULES) for each in factors]


def test_a_night_is_held_against_those_before_it(against_history, tmp_path):
    nights = nightly(1, 1.5, 0.5)
    verdict = against_history(nights, "1")
    assert (verdict.baseline, verdict.checks[0].change) == (str(tmp_path), pytest.approx(0.5))
    assert [each.code for each in verdict.notes] == ["short_history", "read"]
    assert refusal(against_history, nights, "0") == f"{tmp_path} holds no run from before {tmp_path / '0'}."


def test_an_accepted_night_passes_but_for_its_absolute_limits(against_history):
    nights = nightly(1, 1.5, 1.5, 1.5)
    assert [against_history(nights, name, "2").exit_code for name in "123"] == [1, 0, 0]
    slow, limit = against_history(nights, "2", "2", [f"{TTFT}=120"]).checks
    assert (slow.outcome, slow.detail) == ("pass", note("was_accepted", "regression"))
    assert (limit.outcome, against_history(nightly(1, 1), "1", "1").checks[0].detail) == ("over limit", None)


def test_a_side_of_a_history_is_of_the_nights_that_have_it(against_history):
    nights = [
        table(row("b"), gate=RULES),
        table(row("a"), gate=RULES),
        table(row("a"), row("b", times(2)), gate=RULES),
    ]
    assert against_history(nights, "2", choice=("x", "b")).checks[0].change == pytest.approx(1)
    assert "x has no value 'b'" in refusal(lambda: against_history(nights[1:], "1", choice=("x", "b")))


def test_a_side_plans_only_the_cells_with_its_value():
    planned = [{"x": x, "kv": kv} for x, kv in ("ap", "aq", "bp")]
    run = table(*map(row, planned), planned=planned)
    assert [side(run, "x", label).planned for label in "ab"] == [[{"kv": "p"}, {"kv": "q"}], [{"kv": "p"}]]


def test_several_candidates_are_each_held_against_the_first_value(gated):
    rules = GateRules(metrics=[TTFT], axis="x")
    rows = [row({"x": x, "kv": "p"}, times(factor)) for x, factor in (("a", 1), ("b", 2), ("c", 0.9))]
    verdict = gated("run", limits=[f"{TTFT}=150"], run=table(*rows, gate=rules))
    assert (verdict.baseline, verdict.candidate) == ("run:x=a", "b, c")
    assert [(check.cell, check.outcome) for check in verdict.checks] == [
        ("b/p", "regression"),
        ("b/p", "over limit"),
        ("c/p", "pass"),
        ("c/p", "pass"),
    ]


def test_in_a_joined_verdict_each_note_and_title_says_which_candidate_it_is_of():
    check = Check(cell="p", point="p", metric=TTFT, outcome="pass")
    plain = Verdict(baseline="a", candidate="b", checks=[check], notes=[])
    verdict = joined({"b": plain, "c": replace(plain, notes=[note("speed_only")], titles={"p": "P"})})
    assert verdict.notes == [note("about", "c", note("speed_only"))]
    assert list(map(verdict.title, verdict.checks)) == ["b/p", "c/P"]


def test_a_candidate_that_an_unfinished_sweep_did_not_reach_is_undecided_and_not_broken(gated):
    def found(**fields):
        verdict = gated("run", run=sweep(0.9, axes={"x": ["a", "b", "c"]}, **fields))
        return verdict.exit_code, [each.detail.code for each in verdict.checks if each.cell.startswith("c/")]

    assert found() == (1, ["missing"])
    assert found(unfinished=note("unfinished", launches="3", is_sure=True)) == (3, ["gate_unfinished"])


def test_limits_alone_do_not_pass_an_unfinished_run_and_still_name_its_cells_and_release(gated):
    ran = {
        "effective": {"attention": "flash_attn", "flash_attn_version": "3"},
        "versions": {"vllm": "99.0.0"},
    }
    run = table(row(cell=ran), gate=RULES, unfinished=note("unfinished", launches="3", is_sure=True))
    verdict = gated("run", "run", [f"{TTFT}=500"], run=run)
    assert [check.outcome for check in verdict.checks] == ["pass", "inconclusive"]
    assert [each.code for each in verdict.notes] == ["limits_alone", "untested_release"]
    assert verdict.titles == {"a": title(run.cells[0])} != {"a": "a"}


def test_an_accepted_night_leaves_a_skipped_cell_skipped(against_history):
    nights = [*nightly(1), table(row(), row("b"), gate=RULES)]
    assert [check.outcome for check in against_history(nights, "1", "1").checks] == ["pass", "skipped"]


def test_an_imported_night_is_gated_by_the_rules_of_the_latest_one_before_it(against_history):
    lenient = GateRules(metrics=[TTFT], threshold=0.9)
    for imported, code in ((True, 0), (False, 1)):
        nights = [*nightly(1, 1), table(row(), gate=lenient)]
        nights.append(table(row("a", times(1.5)), gate=RULES, imported=imported))
        assert against_history(nights, "3").exit_code == code
