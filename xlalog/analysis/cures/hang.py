"""What to do about a hang, and about ranks that disagree, which leads to one."""

from xlalog.analysis.cures import Advice

CURES = {
    "same-collectives": Advice(
        "A collective ends only when every rank gets there. Run the same graphs and collectives on "
        "all ranks: none under `if rank == 0`, and the same number of steps."
    ),
    "end-the-graph": Advice(
        "A graph was started and has not finished. Look in it for a loop that does not end, a "
        "collective that waits for another host, or far more work than you meant."
    ),
    "start-every-host": Advice(
        "The runtime has not started. On a pod, run the same command on every host "
        "(--worker=all); and end any other process that holds the device."
    ),
    "time-out-the-feeder": Advice(
        "The job waits for data from the thread at this line. Give that call a timeout."
    ),
    "load-without-workers": Advice(
        "The DataLoader gives no batch. Run with num_workers=0: the capture then shows the "
        "dataset's own line."
    ),
    "isolate-the-call": Advice(
        "The call at this line does not return. Check its input, or run it in a subprocess."
    ),
    "end-the-loop": Advice(
        "Python is busy here and runs no graph. Check that this loop or call can end."
    ),
    "time-out-the-wait": Advice(
        "Find what this line waits for and why it never comes, and give the call a timeout."
    ),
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
