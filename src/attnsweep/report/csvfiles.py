"""summary.csv and comparisons.csv."""

import csv
import io
from statistics import fmean
from typing import Any

from attnsweep.analysis.compare import Comparisons
from attnsweep.analysis.intervals import geometric_mean
from attnsweep.analysis.metrics import COMPARABLE, HEADLINE
from attnsweep.analysis.results import Results, Row
from attnsweep.report.wording import context, lengths

WINDOW_FIGURES = (
    *("tokens_per_event", "acceptance_rate", "acceptance_length", "prefix_cache_hit_tokens", "preemptions"),
    *("peak_memory_mib", "mean_power_w", "joules_per_output_token", "median_queue_ms", "p99_queue_ms"),
)
Record = dict[str, Any]


def summary_records(results: Results) -> list[Record]:
    return [_summary_record(results, row) for row in results.rows]


def comparison_records(comparisons: Comparisons) -> list[Record]:
    return [
        {
            "point": each.contrast.point,
            "axis": each.contrast.axis,
            "value": each.contrast.value,
            "base": each.contrast.base,
            "context": context(each.context) if each.context != {} else "",
            "metric": metric,
            "ratio": ratio.value,
            "ratio_low": ratio.low,
            "ratio_high": ratio.high,
            "launches": ratio.launches,
            "verdict": each.verdict(metric),
            "footnotes": " ".join(each.footnotes),
        }
        for each in (*comparisons.effects, *comparisons.pairs)
        for metric, ratio in each.ratios.items()
    ]


def to_csv(records: list[Record]) -> str:
    columns = list(dict.fromkeys(column for record in records for column in record)) or ["status"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
    return text.getvalue()


def _summary_record(results: Results, row: Row) -> Record:
    cell = row.cell
    record: Record = {axis.lstrip("-"): label for axis, label in cell.labels.items()}
    record |= {
        "workload": row.workload,
        "concurrency": row.settings.get("concurrency"),
        "rate": row.settings.get("rate"),
        "input_len": lengths(row.settings.get("input_len")) or _mean_length(row, "total_input_tokens"),
        "output_len": lengths(row.settings.get("output_len")) or _mean_length(row, "total_output_tokens"),
        "status": row.status,
        "launches": len(row.observations),
        "gpu": results.device,
        "completed": row.total("completed"),
        "failed": row.total("failed"),
    }
    for metric in dict.fromkeys([*HEADLINE, *COMPARABLE]):
        # The figures of a launch that broke are those of the requests that happened to survive.
        estimate = geometric_mean(list(row.by_block(metric).values())) if row.status != "failed" else None
        record[metric] = estimate and estimate.value
        if metric in HEADLINE:
            record |= {
                f"{metric}_low": estimate and estimate.low,
                f"{metric}_high": estimate and estimate.high,
            }
    record |= {name: mean_of(row, name) for name in WINDOW_FIGURES}
    extra = {
        "model": results.model,
        "dummy_weights": "yes" if cell.dummy_weights else "no" if not results.imported else None,
        "set_acceptance_length": cell.acceptance_length,
        "output_check": cell.output.verdict,
        "flags": " ".join(row.flags),
        "unverified": " ".join(cell.unverified),
        "cell": cell.name,
        "point": row.point,
        "notes": " ".join([*cell.notes, *row.notes]),
    }
    return record | {name: value for name, value in extra.items() if name not in record}


def mean_of(row: Row, name: str) -> float | None:
    return fmean(values.values()) if (values := row.by_block(name)) else None


def _mean_length(row: Row, total: str) -> int | None:
    return round(row.total(total) / row.total("completed")) if row.total("completed") else None


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = "" if value is None else str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].replace(".", "").isdigit()
    return f"'{text}" if is_formula else text
