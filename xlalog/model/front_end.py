"""XLA programs that some other front end than torch_xla compiled."""

from typing import NamedTuple

from xlalog.model.facts import Name, fact


@fact("jax-programs")
class JaxPrograms(NamedTuple):
    """One dump folder of JAX, or of torchax on top of it: a graph's key for each compilation."""

    graphs: tuple[Name, ...]
