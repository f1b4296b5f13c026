"""One cell's measured time per token, as steps whose kernels a profile has timed.

The profiler slows the host and not the GPU. So kernel times come from the profile, and the lengths and
mix of the steps from the timed windows. What a step lasted beyond its kernels counts as idle only up to
the idle time that the profile showed, which the profiler can only have raised. The rest is unexplained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from attnsweep.profiling.phases import Phases
from attnsweep.schema.profile import CATEGORIES, Category, StepMix

_KERNELS = [category for category in CATEGORIES if category != "idle"]


@dataclass(frozen=True, kw_only=True)
class TokenTime:
    token_ms: float
    steps: float  # these three are for each token
    mixed_steps: float
    prompt_tokens: float
    decode_ms: float | None  # None where the windows had no such steps
    mixed_ms: float | None
    decode_parts_ms: dict[Category, float]
    prompt_token_ms: dict[Category, float]  # what each token of a prompt adds to a step's kernels
    prompt_idle_ms: float  # what holding a prompt adds to a step's idle time

    def mixed_length_ms(self, prompt_tokens: float) -> float | None:
        """The measured length, had the step read so many."""
        if self.mixed_ms is None:
            return None
        more_tokens = prompt_tokens - self.prompt_tokens / self.mixed_steps
        return self.mixed_ms + more_tokens * sum(self.prompt_token_ms.values())

    def mixed_parts_ms(self, prompt_tokens: float) -> dict[Category, float]:
        """Of a mixed step that reads so many."""
        added = {category: each * prompt_tokens for category, each in self.prompt_token_ms.items()}
        added["idle"] = self.prompt_idle_ms
        return {category: self.decode_parts_ms[category] + added[category] for category in CATEGORIES}


def token_time(profile: Phases, mixes: Sequence[StepMix]) -> TokenTime:
    tokens, steps = sum(mix.tokens for mix in mixes), sum(mix.steps for mix in mixes)
    mixed_steps, prompt_tokens = sum(m.mixed_steps for m in mixes), sum(m.prompt_tokens for m in mixes)
    total_ms = sum(mix.total_ms for mix in mixes)
    timed_ms = [mix.decode_ms for mix in mixes if mix.decode_ms is not None]
    decode_ms = fmean(timed_ms) if timed_ms else None

    parts_ms: dict[Category, float] = dict.fromkeys(CATEGORIES, 0.0)
    stray_ms = 0.0  # unexplained in a decode step, and so taken to be in every step
    if decode := profile.get("decode"):
        parts_ms |= {category: decode.us[category] / 1e3 for category in _KERNELS}
        if decode_ms:
            parts_ms["idle"] = _idle_ms(decode_ms - sum(parts_ms.values()), decode.us["idle"])
            stray_ms = decode_ms - sum(parts_ms.values())
        elif mixed_steps and "mixed" in profile and profile["mixed"].prompt_tokens:
            counts = steps - mixed_steps, mixed_steps
            parts_ms["idle"] = (
                decode.us["idle"] / 1e3 * _idle_share(profile, *counts, prompt_tokens, total_ms)
            )
    decoding_ms = (steps - mixed_steps) * (decode_ms or sum(parts_ms.values()))
    mixed_ms = (total_ms - decoding_ms) / mixed_steps if mixed_steps else None

    prompt_token_ms: dict[Category, float] = dict.fromkeys(_KERNELS, 0.0)
    prompt_idle_ms = 0.0
    if (mixed := profile.get("mixed")) and mixed.prompt_tokens:
        prompt_token_ms = {c: (mixed.us[c] / 1e3 - parts_ms[c]) / mixed.prompt_tokens for c in _KERNELS}
        if mixed_ms is not None:
            busy_ms = sum(parts_ms[c] + prompt_token_ms[c] * prompt_tokens / mixed_steps for c in _KERNELS)
            idle_ms = _idle_ms(mixed_ms - busy_ms - stray_ms, mixed.us["idle"] + mixed.idle_after_us)
            prompt_idle_ms = idle_ms - parts_ms["idle"]
    return TokenTime(
        token_ms=total_ms / tokens,
        steps=steps / tokens,
        mixed_steps=mixed_steps / tokens,
        prompt_tokens=prompt_tokens / tokens,
        decode_ms=decode_ms,
        mixed_ms=mixed_ms,
        decode_parts_ms=parts_ms,
        prompt_token_ms=prompt_token_ms,
        prompt_idle_ms=prompt_idle_ms,
    )


def _idle_share(profile: Phases, decodes: int, mixes: int, prompt_tokens: float, total_ms: float) -> float:
    """The share of the profile's idle time that the timed windows had, from their total time alone."""
    decode, mixed = profile["decode"], profile["mixed"]
    decode_us, mixed_us = (each.length_us - each.us["idle"] for each in (decode, mixed))
    reading_us = (mixed_us - decode_us) * prompt_tokens / mixed.prompt_tokens
    profiled_us = decodes * decode.us["idle"] + mixes * (mixed.us["idle"] + mixed.idle_after_us)
    beyond_ms = total_ms - ((decodes + mixes) * decode_us + reading_us) / 1e3
    return _idle_ms(beyond_ms, profiled_us) * 1e3 / profiled_us if profiled_us else 0.0


def _idle_ms(beyond_kernels_ms: float, profiled_idle_us: float) -> float:
    return min(max(0.0, beyond_kernels_ms), profiled_idle_us / 1e3)
