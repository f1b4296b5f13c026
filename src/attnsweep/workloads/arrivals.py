"""When requests are due."""

import numpy as np


def arrival_times(count: int, rate: float, burstiness: float | None, seed: int) -> list[float]:
    """Gamma gaps, stretched so that the last request is due at count / rate.

    Without the stretch, the rate that a short sample really offers would vary with the seed.
    """
    gaps = np.ones(count) if burstiness is None else np.random.RandomState(seed).gamma(burstiness, size=count)
    times = np.cumsum(gaps + np.finfo(float).tiny)
    return [float(at_s) for at_s in times / times[-1] * (count / rate)]
