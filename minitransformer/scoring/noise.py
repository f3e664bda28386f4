"""How far two results can differ by the luck of the seed alone."""

import math
import statistics
from collections.abc import Sequence

# Student's t, two-sided at 95%, by degrees of freedom. Between two entries the larger t is used.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26, 15: 2.13, 30: 2.04}


def noise_margin(baseline: Sequence[float], runs: int = 1) -> float | None:
    """If a change did nothing, the mean of its `runs` would be this near the baseline's, 19 times in 20.

    With n baseline runs of deviation s, the difference of the means has deviation s √(1/n + 1/runs).
    Student's t widens that, since s is estimated from n runs. A single run gives no estimate, so None.
    """
    n = len(baseline)
    if n < 2:
        return None
    t = min(value for freedom, value in _T.items() if freedom <= n - 1)
    return t * statistics.stdev(baseline) * math.sqrt(1 / n + 1 / runs)
