"""Decides when the recorder runs: at syncs, once a second, after a fork or a cell, and at exit.

The runtime names a graph's cause from the Python stack, so none of this code may be on the stack
while a graph runs. A sync is therefore seen through the last call that it makes,
`_set_all_reduce_token(device, None)`, which comes after the graph and the step closures.
"""

from __future__ import annotations

import _thread
import atexit
import faulthandler
import multiprocessing.util
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from .built import watch_construction
from .files import FAULT_FILE, process_folder
from .recorder import Recorder
from .runtime import Runtime
from .shield import after_fork, hidden_from_dynamo, outside_dynamo, precede, shielded
from .stopping import StepLimit, wait_for_loaders
from .switches import Settings, release_of, switch_on
from .watcher import Process, Watcher, watcher_classes

_SAVE_EVERY = 1.0
_SETTLED_SYNCS_EVERY = 0.1
_LOADER_PATIENCE = 5.0
_DEVICE_PATIENCE = 25.0  # Less than the supervisor's grace.


class Session:
    """The probe in one process. A failure in here is recorded and never reaches the job."""

    def __init__(self, package_folder: str) -> None:
        self._package_folder = package_folder
        self._folder: str | None = None
        self._recorder: Recorder | None = None
        self._watchers: list[Watcher] = []
        self._limit: StepLimit | None = None
        self._lock = threading.RLock()
        self._syncs: dict[str, int] = {}
        self._quiet_until = 0.0
        self._misses: int | None = None
        self._last_heard = 0
        self._hears_every_sync = True
        self._fault_file: int | None = None
        self._run = shielded(self._locked)

    def before_import(self) -> None:
        """Give this process its own files. torch_xla reads some of the variables as it loads."""
        self._run(self._claim_folder)
        # Handlers run in reverse, so this follows torch_xla's, which waits for the device.
        atexit.register(self._finish)

    def after_import(self, torch_xla: Any) -> None:
        self._run = shielded(self._locked)  # Anew, now that Dynamo is loaded.
        if self._folder is not None:
            self._run(self._attach, torch_xla)

    def _locked(self, function: Callable[..., Any], *arguments: object) -> None:
        with self._lock:
            function(*arguments)

    def _attach(self, torch_xla: Any) -> None:
        bindings = torch_xla._XLAC
        self._torch_xla = torch_xla
        self._runtime = Runtime(bindings)
        self._start_recording()
        self._watch_syncs(bindings)
        watch_construction()
        tell = self._tell_recorder
        precede(bindings, "_clear_xla_counters", lambda: tell(Recorder.before_counters_clear))
        precede(bindings, "_clear_xla_metrics", lambda: tell(Recorder.before_metrics_clear))
        # torch_xla's own wait keeps the GIL, so the probe would fall silent while a queue drains.
        precede(bindings, "_prepare_to_exit", self._drain)
        after_fork(self._after_fork)
        multiprocessing.util.register_after_fork(self, Session._finish_with_worker)
        if multiprocessing.parent_process() is not None:
            self._finish_with_worker()
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        if shell is not None:
            shell.events.register("post_run_cell", self._after_cell)

    def _claim_folder(self) -> None:
        self._settings = settings = Settings.inherited(os.environ)
        self._folder = process_folder(settings.folder, os.getpid())
        switch_on(os.environ, settings, self._folder, self._release())
        # An abort in C++ prints no Python stack. A job that asked for one already gets it.
        if self._fault_file is not None or not faulthandler.is_enabled():
            path = os.path.join(self._folder, FAULT_FILE)
            self._fault_file = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666)
            faulthandler.enable(self._fault_file, all_threads=True)

    def _release(self) -> tuple[int, int] | None:
        try:
            with open(os.path.join(self._package_folder, "version.py"), encoding="utf-8") as file:
                found = re.search(r"__version__\s*=\s*.([\d.]+)", file.read())
        except OSError:
            return None
        return release_of(found[1] if found else None)

    def _start_recording(self) -> None:
        folder, settings = str(self._folder), self._settings
        self._recorder = Recorder(folder, self._runtime)
        if settings.steps:
            self._limit = StepLimit(settings.steps, settings.folder, folder, self._runtime)
        process = Process(folder, settings, self._runtime, self._torch_xla, set(), set())
        for kind in watcher_classes():
            if watcher := shielded(kind)(process):
                self._watchers.append(watcher)
        # A job may never sync, and may be killed. A bare thread is not in `threading.enumerate()`.
        _thread.start_new_thread(self._save_periodically, ())
        self._recorder.save(sys._getframe())

    def _save_periodically(self) -> None:
        while self._recorder is not None:
            time.sleep(_SAVE_EVERY)
            self._tell_recorder(self._save)
            if self._limit:
                self._run(self._limit.each_second)
            self._tell_watchers(lambda watcher: watcher.each_second())
            self._tell_watchers(Watcher.save)

    def _tell_recorder(self, call: Callable[[Recorder], object]) -> None:
        self._run(lambda: self._recorder and call(self._recorder))

    def _tell_watchers(self, call: Callable[[Watcher], None]) -> None:
        def tell_each() -> None:
            for watcher in self._watchers:
                self._run(call, watcher)

        self._run(tell_each)

    def _watch_syncs(self, bindings: Any) -> None:
        """Once a job under `--light` has settled, short steps that compile nothing skip the rest.

        This function alone runs in each of them, so it calls nothing that is written in Python.
        """
        set_token, counter = bindings._set_all_reduce_token, bindings._xla_counter_value
        at_sync = outside_dynamo(self._at_sync)

        def _set_all_reduce_token(device: object, token: object) -> None:
            set_token(device, token)
            caller = sys._getframe(1)
            if token is None and caller.f_code.co_name != "set_replication":
                count = self._syncs[str(device)] = self._syncs.get(str(device), 0) + 1
                is_quiet = (
                    time.monotonic() < self._quiet_until
                    and counter("UncachedCompile") == self._misses
                )
                if self._hears_every_sync or not is_quiet:
                    at_sync(count, caller, is_quiet)

        bindings._set_all_reduce_token = hidden_from_dynamo(_set_all_reduce_token)

    def _at_sync(self, count: int, caller: FrameType | None, is_quiet: bool) -> None:
        self._run(self._record_sync, count, caller, is_quiet)
        if self._limit:
            self._limit.at_sync(count)

    def _record_sync(self, count: int, caller: FrameType | None, is_quiet: bool) -> None:
        self._last_heard = max(self._last_heard, count)
        if is_quiet:
            for watcher in self._watchers:
                if watcher.needs_every_sync:
                    watcher.at_sync(count, caller)
            return
        self._tell_recorder(lambda recorder: recorder.at_sync(count, caller))
        self._tell_watchers(lambda watcher: watcher.at_sync(count, caller))
        self._misses = self._torch_xla._XLAC._xla_counter_value("UncachedCompile")
        self._hears_every_sync = any(one.needs_every_sync for one in self._watchers)
        self._hears_every_sync |= self._limit is not None
        is_settled = not self._runtime.has_locations()
        self._quiet_until = time.monotonic() + _SETTLED_SYNCS_EVERY if is_settled else 0

    def _save(self, recorder: Recorder) -> None:
        recorder.syncs = max(list(self._syncs.values()), default=0)
        recorder.save()

    def _catch_up(self) -> None:
        """Tell the watchers of the last sync, if it was skipped."""
        count = max(list(self._syncs.values()), default=0)
        if count > self._last_heard:
            self._run(self._record_sync, count, None, False)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._recorder = None
        self._syncs, self._last_heard, self._quiet_until = {}, 0, 0.0
        if self._limit:
            self._limit.in_forked_child()
        self._tell_watchers(lambda watcher: watcher.in_forked_child())
        self._watchers, self._limit = [], None
        self._run(self._record_child)

    def _record_child(self) -> None:
        # A child of a started runtime, such as a data loader's worker, cannot use the device,
        # and the metrics that it inherits are its parent's.
        if not self._runtime.has_started():
            self._claim_folder()
            self._start_recording()

    def _after_cell(self, _result: object = None) -> None:
        self._catch_up()
        self._tell_recorder(self._save)
        self._tell_recorder(Recorder.report_in_full)
        self._tell_watchers(lambda watcher: watcher.after_cell())
        self._tell_watchers(Watcher.save)

    def _finish_with_worker(self) -> None:
        # Forked multiprocessing workers leave through os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, self._drain_and_finish, exitpriority=-1000)

    def _drain(self) -> None:
        self._catch_up()
        self._runtime.wait_for_device()

    def _drain_and_finish(self) -> None:
        self._catch_up()
        if self._recorder:
            self._runtime.wait_for_device(_DEVICE_PATIENCE)
        self._finish()

    def _finish(self) -> None:
        self._tell_recorder(self._close)
        if self._limit and self._limit.is_reached:
            wait_for_loaders(_LOADER_PATIENCE)

    def _close(self, recorder: Recorder) -> None:
        self._run(self._save, recorder)
        self._recorder = None
        self._tell_watchers(lambda watcher: watcher.at_exit())
        self._tell_watchers(Watcher.save)
        self._run(recorder.report_in_full, True)
        self._run(recorder.save, None, True)
        self._tell_watchers(lambda watcher: watcher.after_counts())
        self._tell_watchers(Watcher.save)
        self._watchers = []
        recorder.save_failure()
