"""Cures for a slow input, a Python loop of small ops, and a graph that runs long."""

from xlalog.analysis.cures import Advice

_COMPILE = "torch.compile(backend='openxla'), which traces it once."

CURES = {
    "loader-workers": Advice(
        "Give the DataLoader num_workers=8 (up to the number of cores) and "
        "persistent_workers=True, so that batches are made while the step runs.",
        tried=True,
    ),
    "more-workers": Advice(
        "The DataLoader's workers cannot keep up. Raise num_workers, or do the slow work once, "
        "before training. If epochs are short, set persistent_workers=True.",
        tried=True,
    ),
    "persistent-workers": Advice(
        "Give the DataLoader persistent_workers=True, so that its workers are not started again "
        "for each epoch.",
        tried=True,
    ),
    "make-a-dataset": Advice(
        "Move this code into a Dataset and read it through a DataLoader with num_workers=8 (up to "
        "the number of cores). Workers cannot use the device, so upload in the loop.",
        tried=True,
    ),
    "whole-tensors": Advice(
        "Replace the loop by ops on whole tensors: x[:, 0] * x[:, 1], not r[0] * r[1] for each "
        "row.",
        tried=True,
    ),
    "compile-loop": Advice(
        f"If each turn needs the last, run the step through {_COMPILE}", tried=True
    ),
    "batched-call": Advice(
        "This call is traced as a loop of small ops. Pass it one batched tensor if it takes one."
    ),
    "compile-call": Advice(f"Or run it through {_COMPILE}"),
    "compile-recurrent-layer": Advice(
        "A recurrent layer is traced one position at a time. Set "
        f"torch._dynamo.config.allow_rnn = True and run it through {_COMPILE}",
        tried=True,
    ),
    "check-long-graph": Advice(
        "Check that every step ends in torch_xla.sync(), so that steps do not pile up into one "
        "graph, and that no rank is waiting for another."
    ),
}
