"""Records as CSV that a spreadsheet can open without running any of it."""

import csv
import io
from typing import Any

Record = dict[str, Any]


def to_csv(records: list[Record]) -> str:
    columns = list(dict.fromkeys(column for record in records for column in record)) or ["status"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = "" if value is None else str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].replace(".", "").isdigit()
    return f"'{text}" if is_formula else text
