"""How to make the ranks agree."""

from xlalog.analysis.cures import Advice

CURES = {
    "same-number-of-steps": Advice(
        "Give every rank the same number of steps: use a DistributedSampler with drop_last=True.",
        changes="the last few samples of an epoch are left out",
    ),
    "read-on-every-rank": Advice(
        "Use tensors in the same way on every rank: compute and read the value on all of them, or "
        "in xm.add_step_closure, and put only the printing or saving under the rank test."
    ),
    "same-graph-on-every-rank": Advice(
        "Give every rank the same shapes and ops; pass what differs as a tensor."
    ),
}
