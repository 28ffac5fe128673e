"""When two runs' numbers count as the same."""

ROUNDING = {"float32": 4e-5, "float16": 4e-3, "bfloat16": 2e-2}
"""The relative difference that another order of the same sums may make in a first step: a few
units in the last place for the 16-bit types, and some hundreds for float32, whose long sums round
at each term. It is allowed to grow with the square root of the step."""

GRADIENT_FACTOR = 4
"""A gradient gets this many times as much, since its terms largely cancel, as in a norm layer."""

SMALLEST_SCALE = 1e-2
"""A loss or a metric nearer to 0 than this is taken for a difference of larger numbers, and keeps
their rounding."""

FAINT_MARGIN = 3
"""Adam moves a weight by a whole step even if its gradient is only rounding, so such weights may go
opposite ways. Twice the way covers that, and the rest is for the error of the digests."""

STEPS_BEFORE_DRIFT = 32
DRIFT_SHARE = 0.1
"""Training can amplify rounding without limit. Runs that part after this many steps, and had used
this share of the tolerance before, may have done no more than that."""

LIST_OF_RESULTS = 4
"""This many whole numbers on a printed line are taken for results, such as tokens, not counters."""
