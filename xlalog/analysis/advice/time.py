"""What to do about a slow input, a Python loop of small ops and a repeated upload."""

from xlalog.model.samples import Doing

FOR_INPUT = {
    Doing.LOADER: "Give the DataLoader num_workers=8 (up to the number of cores) and "
    "persistent_workers=True, so that batches are made while the step runs.",
    Doing.WORKERS: "The DataLoader's workers cannot keep up. Raise num_workers, or do the slow "
    "work once, before training. If epochs are short, set persistent_workers=True.",
    Doing.STARTING: "Give the DataLoader persistent_workers=True, so that its workers are not "
    "started again for each epoch.",
    Doing.OWN_CODE: "Move this code into a Dataset and read it through a DataLoader with "
    "num_workers=8 (up to the number of cores). Workers cannot use the device, so upload in the "
    "loop.",
}

FOR_ITERABLE = (
    "An IterableDataset must split its data by get_worker_info(), or each worker repeats it all."
)

FOR_TRAINER = (
    "In TrainingArguments these are dataloader_num_workers and dataloader_persistent_workers."
)

FOR_LOOP = (
    "Replace the loop by ops on whole tensors: x[:, 0] * x[:, 1], not r[0] * r[1] for each row. "
    "If each turn needs the last, run the step through torch.compile(backend='openxla'), which "
    "traces it once."
)

FOR_LIBRARY_LOOP = (
    "This call is traced as a loop of small ops. Pass it one batched tensor if it takes one, or "
    "run it through torch.compile(backend='openxla'), which traces it once."
)

FOR_RECURRENT_LAYER = (
    "A recurrent layer is traced one position at a time. Set torch._dynamo.config.allow_rnn = True "
    "and run it through torch.compile(backend='openxla'), which traces it once."
)

FOR_UPLOAD = (
    "Move it to the device once, before the loop, and use that copy. In a module, "
    "register_buffer(name, tensor, persistent=False) lets model.to(device) move it."
)
