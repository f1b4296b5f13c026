"""A cell's name for a reader: its stored name, and the version of FlashAttention that really ran."""

from collections.abc import Iterable

from attnsweep.results.table import CellResult
from attnsweep.schema.evidence import FLASH_ATTN, FLASH_ATTN_VERSION, MIXED


def flash_attn_version(cell: CellResult) -> str | None:
    """None under another backend, where the version in the log is a draft model's."""
    ran = cell.effective
    return ran.get(FLASH_ATTN_VERSION) if FLASH_ATTN in ran.get("attention", "").split(MIXED) else None


def changes_version(one: CellResult, other: CellResult) -> bool:
    return flash_attn_version(one) != flash_attn_version(other)


def flash_attn_versions(cells: Iterable[CellResult]) -> list[str]:
    return sorted({each for cell in cells for each in (flash_attn_version(cell) or "").split(MIXED) if each})


def flash_attention(cells: Iterable[CellResult], joined: str = "and") -> str:
    """Such as "FlashAttention 4". Empty if none of them is known to have run it."""
    versions = flash_attn_versions(cells)
    return f"FlashAttention {f' {joined} '.join(versions)}" if versions else ""


def with_version(name: str, *cells: CellResult) -> str:
    """A name such as flash_attn4/fp8 says it already."""
    versions = flash_attn_versions(cells)
    is_said = len(versions) == 1 and f"{FLASH_ATTN}{versions[0]}" in name.split("/")
    return f"{name} ({flash_attention(cells)})" if versions and not is_said else name


def title(cell: CellResult) -> str:
    return with_version(cell.name, cell)


def title_across(old: CellResult, new: CellResult) -> str:
    """Of one cell on the two sides of a comparison."""
    was, now = flash_attention([old]), flash_attention([new])
    if was == now or not (old.effective and new.effective):
        return with_version(old.name, old, new)
    was, now = (flash_attention([cell]) or cell.effective.get("attention", "unknown") for cell in (old, new))
    return f"{old.name} ({was} -> {now.removeprefix('FlashAttention ') if flash_attention([old]) else now})"
