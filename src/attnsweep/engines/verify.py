"""Holding what ran against what was asked for."""

from collections.abc import Collection, Sequence

from attnsweep.engines.parts import EvidenceReader
from attnsweep.schema.evidence import MIXED, Effective, Evidence, Finding, setting_title
from attnsweep.schema.suite import AUTO

_CHECKED_BY_COUNTERS = ("prefix_cache",)


def verify(
    reader: EvidenceReader, asked: dict[str, str], effective: Effective, log_name: str = "server.log"
) -> list[Finding]:
    findings = []
    for setting, wanted in asked.items():
        evidence = effective.get(setting)
        if evidence is None and setting not in _CHECKED_BY_COUNTERS:
            message = (
                f"Unverified: asked for {setting_title(setting)} {wanted}, "
                "and the server shows no evidence of it."
            )
            findings.append(Finding("unverified", setting, message))
        elif evidence is not None and evidence.value != wanted:
            findings.append(_difference(reader, setting, wanted, evidence, log_name))
    return findings + reader.silent_losses(asked, effective, log_name)


def whose(readers: Sequence[EvidenceReader], ran: Collection[str]) -> list[EvidenceReader]:
    """Those of the engines that may have shown these settings."""
    shown = [each for each in readers if each.own_setting in ran]
    return shown or [each for each in readers if not each.own_setting]


def choices(labels: dict[str, str], effective: Effective, log_name: str) -> list[Finding]:
    """What the engine chose where a cell's axis says auto."""
    return [
        Finding(
            "note",
            f"auto {axis}",
            f"For {setting_title(axis)} auto, it ran {ran.value} {cite(ran, log_name)}.",
        )
        for axis, label in labels.items()
        if label == AUTO and (ran := effective.get(axis))
    ]


def cache_losses(asked: dict[str, str], effective: Effective, log_name: str) -> list[Finding]:
    """What an FP8 cache may cost though nothing asked for that."""
    values, findings = {name: evidence.value for name, evidence in effective.items()}, []
    flags_are_known = "speculation" in asked  # which is asked for even when it is off
    if flags_are_known and "kv_cache" not in asked and "fp8" in values.get("kv_cache", ""):
        message = (
            f"No flag asked for it, but the KV cache is FP8 {cite(effective['kv_cache'], log_name)}, as a "
            "checkpoint can choose. For a 16-bit cache, name one."
        )
        findings.append(Finding("note", "kv_cache", message))
    if values.get("kv_scales") == "none" and values.get("load_format") != "dummy":
        message = (
            f"The FP8 cache has no calibrated scales {cite(effective['kv_scales'], log_name)}, so accuracy "
            "may drop. Use a checkpoint with k_scale and v_scale."
        )
        findings.append(Finding("note", "kv_scales", message))
    return findings


def _difference(
    reader: EvidenceReader, setting: str, wanted: str, evidence: Evidence, log_name: str
) -> Finding:
    message = f"Asked for {setting_title(setting)} {wanted}, ran {evidence.value} {cite(evidence, log_name)}."
    if evidence.by_design:
        return Finding("note", setting, f"{message} That is how the engine runs this model.")
    if wanted in evidence.value.split(MIXED):
        return Finding("note", setting, f"{message} The model's layers differ.")
    severity, why = reader.excuse(setting, wanted, evidence.value) or ("mismatch", "")
    return Finding(severity, setting, f"{message} {why}".strip())


def cite(evidence: Evidence, log_name: str) -> str:
    return (
        f'({log_name} line {evidence.line}: "{evidence.quote}")' if evidence.line else f"({evidence.quote})"
    )
