"""What a server showed of itself: its settings, its counters, and why it failed."""

from typing import Literal

import msgspec

_TITLES = {
    "attention": "attention backend",
    "draft_attention": "draft model's backend",
    "flash_attn_version": "FlashAttention version",
    "kv_cache": "KV cache",
    "cuda_graphs": "CUDA graphs",
    "torch_compile": "torch.compile",
    "numa_binding": "NUMA binding",
}
MIXED = "+"  # joins the values of a setting in which a model's layers differ
FLASH_ATTN, FLASH_ATTN_VERSION = "flash_attn", "flash_attn_version"  # a backend, and a setting of it
LACKING = "lacking"  # the kind of failure of a cell whose engine has no such value, and so has no log
PINNED_FLASH_ATTN = {"flash_attn3": "3", "flash_attn4": "4"}  # names for that backend at one version


class Evidence(msgspec.Struct, frozen=True):
    value: str
    quote: str
    line: int | None = None  # in the server's log; None when the quote is from elsewhere
    by_design: bool = False  # the engine has nothing better for this model or card, so nothing was lost


Effective = dict[str, Evidence]

Severity = Literal["note", "unverified", "degraded", "mismatch"]


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    setting: str
    message: str


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    cause: str
    advice: str = ""
    quote: str = ""
    line: int | None = None
    unsupported: bool = False  # the engine refused the configuration; nothing broke

    def describe(self, log_name: str = "server.log") -> str:
        if self.kind == LACKING:
            return f"{self.cause}."
        where = f'{log_name} line {self.line}: "{self.quote}"' if self.line else f"see {log_name}"
        return f"{self.cause} ({where}). {self.advice}".strip()


class Counters(msgspec.Struct, frozen=True, kw_only=True):
    """None means that the server doesn't say."""

    drafts: int | None = None
    draft_tokens: int | None = None
    accepted_tokens: int | None = None
    cache_hit_tokens: int | None = None
    preemptions: int | None = None
    cache_query_tokens: int | None = None
    cache_page_tokens: int | None = None  # the cache answers only with whole pages
    verified_tokens: int | None = None
    accepted_by_position: list[int] = []  # in a draft

    @property
    def acceptance_rate(self) -> float | None:
        return (self.accepted_tokens or 0) / self.draft_tokens if self.draft_tokens else None

    @property
    def acceptance_length(self) -> float | None:
        return 1 + (self.accepted_tokens or 0) / self.drafts if self.drafts else None


def setting_title(setting: str) -> str:
    return _TITLES.get(setting, setting.replace("_", " "))
