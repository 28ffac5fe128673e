"""What to do about a hang, by what the job was doing."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.stall import Activity


class Situation(NamedTuple):
    """What is known of the thread that holds up the job.

    `is_starting` says that it is inside torch_xla before any graph. `in_loader` says that it waits
    for a DataLoader's workers, and `has_feeder` that it waits for another thread of the user's.
    `was_killed` says that the job got SIGKILL, and xlalog did not.
    """

    activity: Activity
    in_collective: bool = False
    has_peers: bool = False
    a_peer_left: bool = False
    is_starting: bool = False
    in_loader: bool = False
    has_feeder: bool = False
    is_busy: bool = False
    holds_gil: bool = False
    was_killed: bool = False


_HOST_MEMORY = " If nobody sent that SIGKILL, the host ran out of memory; `dmesg` tells."


def for_hang(situation: Situation) -> str:
    may_have_grown = situation.was_killed and situation.is_busy
    return _cure(situation) + _HOST_MEMORY * may_have_grown


def _cure(situation: Situation) -> str:
    if situation.activity == Activity.COMPILE:
        return (
            "The compiler was still at work; a large graph can take many minutes. Make the graph "
            "smaller: call torch_xla.sync() after each step, and inside long Python loops."
        )
    if situation.in_collective or (situation.activity == Activity.DEVICE and situation.has_peers):
        if situation.a_peer_left:
            return (
                "It waits for a rank that has exited. Give every rank the same number of steps, "
                "for example with a DistributedSampler and drop_last=True."
            )
        return (
            "A collective ends only when every rank gets there. Run the same graphs and "
            "collectives on all ranks: none under `if rank == 0`, and the same number of steps."
        )
    if situation.activity == Activity.DEVICE:
        return (
            "A graph was started and has not finished. Look in it for a loop that does not end, a "
            "collective that waits for another host, or far more work than you meant."
        )
    return _in_python(situation)


def _in_python(situation: Situation) -> str:
    if situation.is_starting:
        return (
            "The runtime has not started. On a pod, run the same command on every host "
            "(--worker=all); and end any other process that holds the device."
        )
    if situation.has_feeder:
        return "The job waits for data from the thread at this line. Give that call a timeout."
    if situation.in_loader:
        return (
            "The DataLoader gives no batch. Run with num_workers=0: the capture then shows the "
            "dataset's own line."
        )
    if situation.holds_gil:
        return "The call at this line does not return. Check its input, or run it in a subprocess."
    if situation.is_busy:
        return "Python is busy here and runs no graph. Check that this loop or call can end."
    if situation.has_peers:
        return (
            "Find what this line waits for, and give it a timeout. Other ranks wait for this one."
        )
    return "Find what this line waits for and why it never comes, and give the call a timeout."
