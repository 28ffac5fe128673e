"""Adds the compiler's dump files to the graphs and timelines of the hosts that wrote them."""

from __future__ import annotations

from xlalog.model.front_end import JaxPrograms
from xlalog.model.run import Event, GraphRecord, Notice
from xlalog.model.terms import Cause
from xlalog.model.wording import listing, plural
from xlalog.read.merge import modules
from xlalog.read.merge.captures import compile_times
from xlalog.read.merge.hosts import Host, Rank
from xlalog.read.merge.joining import TimelineDraft
from xlalog.read.records import Module, Stream


def attach(hosts: list[Host], graphs: dict[str, GraphRecord]) -> list[str]:
    """Returns the keys of the graphs that it added and that no timeline names."""
    known = modules.KnownModules()
    unnamed = []
    # Hosts whose logs give hashes go first, so that the others' modules can take the same keys.
    for host in sorted(hosts, key=lambda host: not host.ranks):
        dump = _Dump(host, graphs, known)
        unnamed += dump.add_jax_programs()
        if host.ranks:
            unnamed += dump.pair_with_logs()
        else:
            dump.stand_in_for_logs()
        dump.warn_of_unused_files()
    return unnamed


class _Dump:
    """One host's modules."""

    def __init__(
        self, host: Host, graphs: dict[str, GraphRecord], known: modules.KnownModules
    ) -> None:
        self._host, self._graphs, self._known = host, graphs, known
        self._times = compile_times(host.process)
        self._files = [summary for summary in host.summaries if summary.module]
        every = [summary.module for summary in self._files if summary.module]
        compiled = list(filter(modules.is_compiled, every))
        optimised = modules.in_order(one for one in compiled if one.body.form != "plan")
        plans = modules.in_order(one for one in compiled if one.body.form == "plan")
        compiles = modules.in_order(one for one in every if not modules.is_compiled(one))
        if not host.ranks:
            compiles = compiles or optimised or plans
        self._optimised = modules.results_of(compiles, optimised)
        self._plans = modules.results_of(compiles, plans)
        placed = {id(one) for one in (*self._optimised.values(), *self._plans.values())}
        self._unplaced = [one for one in (*optimised, *plans) if id(one) not in placed]
        self._ours: list[Module] = []
        self._from_jax: list[Module] = []
        names = {record.name for record in graphs.values() if host.ranks}
        for module in compiles:
            # torch_xla.compile(name=...) can give a graph a name like JAX's.
            is_foreign = modules.is_from_jax(module) and modules.name_of(module) not in names
            (self._from_jax if is_foreign else self._ours).append(module)

    def _add(self, key: str, module: Module) -> None:
        record = self._graphs.get(key) or GraphRecord(key, body=module.body)
        if record.detail is None and record.body is not module.body:
            record = record._replace(detail=module.body)
        optimised = self._optimised.get(modules.compile_of(module))
        plan = self._plans.get(modules.compile_of(module))
        if optimised and record.optimised is None:
            record = record._replace(optimised=optimised.body)
        if plan and record.planned is None:
            record = record._replace(plan=plan.body)
        self._graphs[key] = record._replace(
            nodes=module.body.nodes if record.nodes is None else record.nodes,
            compile_seconds=record.compile_seconds or modules.seconds(module, self._times),
        )

    def add_jax_programs(self) -> list[str]:
        """A capture sets XLA_FLAGS for torch_xla. What JAX dumps because of that is left out."""
        if not self._from_jax or self._host.is_captured:
            return []
        keys = [modules.key_of(module) for module in self._from_jax]
        for key, module in zip(keys, self._from_jax, strict=True):
            if key not in self._graphs:
                self._graphs[key] = GraphRecord(key, modules.name_of(module), body=module.body)
                self._add(key, module)
        self._files[0].facts.append(JaxPrograms(tuple(keys)))
        return keys

    def pair_with_logs(self) -> list[str]:
        paired, left = modules.pair(self._ours, self._host.compile_order(), self._graphs)
        for key, module in paired:
            self._add(key, module)
            self._known.add(key, module)
        # Replica threads that meet a new graph together each compile it.
        strays = [module for module in left if not self._known.find(module)]
        keys = [modules.key_of(module) for module in strays]
        for key, module in zip(keys, strays, strict=True):
            self._add(key, module)
        if strays:
            names = listing([modules.file_name(module) for module in strays], 2)
            self._warn(
                f"{plural(len(strays), 'HLO file')} of the compiler's matched no graph in the "
                f"logs: {names}. A finding may lack the constants and stacks that they hold."
            )
        return keys

    def stand_in_for_logs(self) -> None:
        """With nothing else to go by, each module is one compile from an unknown line."""
        track = TimelineDraft()
        for module in self._ours:
            key = self._known.find(module)
            if key is None:
                key = modules.key_of(module)
                self._add(key, module)
                self._known.add(key, module)
            track.add(Event(key, Cause.UNKNOWN, (), executed=False, compiled=True))
        if self._ours:
            self._host.ranks.append(
                Rank(self._host.identity(self._files[0], Stream("")), track, False)
            )

    def warn_of_unused_files(self) -> None:
        if self._unplaced:
            names = listing([modules.file_name(module) for module in self._unplaced], 2)
            self._warn(
                f"{plural(len(self._unplaced), 'file')} of the compiler's results matched no "
                f"`before_optimizations` file: {names}. A graph's peak memory may be an estimate "
                "for lack of them, and its collectives unknown."
            )
        unread = [
            summary.basename
            for summary in self._host.summaries
            if summary.basename.endswith(".hlo.pb") and not (summary.module or summary.failure)
        ]
        if unread:
            self._warn(
                f"{plural(len(unread), 'file')} named as an HLO proto could not be read as one: "
                f"{listing(unread, 2)}. A finding may lack the constants and stacks that they hold."
            )

    def _warn(self, message: str) -> None:
        self._host.notices.append(Notice("unused-protos", message))
