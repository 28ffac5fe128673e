"""Decides when the recorder runs: at syncs, once a second, after a fork or a cell, and at exit.

The runtime names a graph's cause from the Python stack, so none of this code may be on the stack
while a graph runs. A sync is therefore seen through the last call that it makes,
`_set_all_reduce_token(device, None)`, which comes after the graph and the step closures.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import faulthandler
import multiprocessing.util
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .files import FAULT_FILE, process_folder, write_json
from .marks import STEPS_MARK, leave_mark
from .recorder import Recorder
from .runtime import Runtime, hidden_from_dynamo
from .stopping import silence_daemon_threads, wait_for_loaders
from .switches import Settings, release_of, switch_on
from .watcher import Process, Watcher, watcher_classes

_SAVE_EVERY = 1.0
_SETTLED_SYNCS_EVERY = 0.1
_EXIT_WAIT = 5.0


class Session:
    """The probe in one process. A failure in here is recorded and never reaches the job."""

    def __init__(self, package_folder: str) -> None:
        self._package_folder = package_folder
        self._settings: Settings | None = None
        self._folder: str | None = None
        self._recorder: Recorder | None = None
        self._watchers: list[Watcher] = []
        self._lock = threading.RLock()
        self._syncs: dict[str, int] = {}
        self._skips_until = 0.0
        self._is_stopping = False
        self._fault_file: int | None = None

    def before_import(self) -> None:
        """Give this process its own files. torch_xla reads some of the variables as it loads."""
        with self._shielded():
            self._settings = Settings.inherited(os.environ)
            self._claim_folder(self._settings)
            # Handlers run in reverse, so this follows torch_xla's, which waits for the device.
            atexit.register(self._finish)

    def after_import(self, torch_xla: Any) -> None:
        if self._folder is None:
            return
        with self._shielded():
            self._torch_xla = torch_xla
            self._runtime = Runtime(torch_xla._XLAC)
            self._start_recording(self._folder)
            self._watch_syncs(torch_xla._XLAC)
            self._precede(torch_xla._XLAC, "_clear_xla_counters", Recorder.before_counters_clear)
            self._precede(torch_xla._XLAC, "_clear_xla_metrics", Recorder.before_metrics_clear)
            os.register_at_fork(after_in_child=self._after_fork)
            multiprocessing.util.register_after_fork(self, Session._finish_with_worker)
            if multiprocessing.parent_process() is not None:
                self._finish_with_worker()
            shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
            if shell is not None:
                shell.events.register("post_run_cell", self._after_cell)

    @contextlib.contextmanager
    def _shielded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except Exception as error:
                self._record_error(error)

    def _record_error(self, error: Exception) -> None:
        if self._recorder is not None and self._recorder.error is None:
            self._recorder.error = f"{type(error).__name__}: {error}"

    def _claim_folder(self, settings: Settings) -> None:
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

    def _start_recording(self, folder: str) -> None:
        self._recorder = Recorder(folder, self._runtime)
        assert self._settings
        process = Process(folder, self._settings, self._runtime, self._torch_xla)
        for watcher in watcher_classes():
            with self._shielded():
                self._watchers.append(watcher(process))
        # A job may never sync, and may be killed. A bare thread is not in `threading.enumerate()`.
        _thread.start_new_thread(self._save_periodically, ())
        self._recorder.save(sys._getframe())

    def _save_periodically(self) -> None:
        while self._recorder is not None:
            time.sleep(_SAVE_EVERY)
            with self._shielded():
                if self._recorder is not None:
                    self._recorder.save()
            self._tell_watchers(lambda watcher: watcher.each_second())
            self._tell_watchers(self._save_facts)

    def _tell_watchers(self, call: Callable[[Watcher], None]) -> None:
        with self._lock:
            for watcher in self._watchers:
                try:
                    call(watcher)
                except Exception as error:
                    self._record_error(error)

    def _save_facts(self, watcher: Watcher) -> None:
        if (facts := watcher.facts()) is not None:
            path = os.path.join(watcher.process.folder, f"{watcher.name}.json")
            write_json(path, {"format": f"xlalog-{watcher.name}", **facts}, indent=None)

    def _watch_syncs(self, bindings: Any) -> None:
        set_token = bindings._set_all_reduce_token

        def _set_all_reduce_token(device: object, token: object) -> None:
            set_token(device, token)
            if token is None and not _is_called_from("set_replication"):
                self._at_sync(str(device))

        bindings._set_all_reduce_token = hidden_from_dynamo(_set_all_reduce_token)

    def _precede(self, bindings: Any, name: str, action: Callable[[Recorder], None]) -> None:
        clear = getattr(bindings, name)

        def act_then_clear() -> None:
            with self._shielded():
                if self._recorder is not None:
                    action(self._recorder)
            clear()

        setattr(bindings, name, hidden_from_dynamo(act_then_clear))

    def _at_sync(self, device: str) -> None:
        count = self._syncs[device] = self._syncs.get(device, 0) + 1
        caller = sys._getframe().f_back
        with self._lock:
            try:
                self._record_sync(count, caller)
            except Exception as error:
                self._record_error(error)
        if self._settings and self._settings.steps and count >= self._settings.steps:
            leave_mark(self._settings.folder, STEPS_MARK)
            if not self._is_stopping:
                self._is_stopping = True
                silence_daemon_threads()
            # Every rank leaves at the same sync, so none is left waiting in a collective.
            raise SystemExit(0)

    def _record_sync(self, count: int, caller: FrameType | None) -> None:
        """Once a job under `--light` has settled, short steps that compile nothing skip most."""
        recorder = self._recorder
        if recorder is None:
            return
        now = time.monotonic()
        if now < self._skips_until and not recorder.has_compiled():
            recorder.count_sync(count)
            for watcher in self._watchers:
                if watcher.needs_every_sync:
                    watcher.at_sync(count, caller)
            return
        with self._shielded():
            recorder.at_sync(count, caller)
        self._tell_watchers(lambda watcher: watcher.at_sync(count, caller))
        self._skips_until = 0 if self._runtime.has_locations() else now + _SETTLED_SYNCS_EVERY

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._recorder = None
        self._syncs = {}
        self._tell_watchers(lambda watcher: watcher.in_forked_child())
        self._watchers = []
        with self._shielded():
            # A child of a started runtime, such as a data loader's worker, cannot use the device,
            # and the metrics that it inherits are its parent's.
            if self._settings is not None and not self._runtime.has_started():
                self._claim_folder(self._settings)
                self._start_recording(str(self._folder))

    def _after_cell(self, _result: object = None) -> None:
        with self._shielded():
            if self._recorder is not None:
                self._recorder.report_in_full()
                self._recorder.save()
        self._tell_watchers(lambda watcher: watcher.after_cell())
        self._tell_watchers(self._save_facts)

    def _finish_with_worker(self) -> None:
        # Forked multiprocessing workers leave through os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, self._finish, (_EXIT_WAIT,), exitpriority=-1000)

    def _finish(self, wait: float = 0) -> None:
        with self._shielded():
            if recorder := self._recorder:
                if wait:
                    self._runtime.wait_for_device(wait)
                self._tell_watchers(lambda watcher: watcher.at_exit())
                self._tell_watchers(self._save_facts)
                self._recorder, self._watchers = None, []
                recorder.report_in_full(even_if_idle=True)
                recorder.save(final=True)
        if self._is_stopping:
            wait_for_loaders(_EXIT_WAIT)


def _is_called_from(function: str) -> bool:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(3):
        if frame is not None and frame.f_code.co_name != function:
            frame = frame.f_back
        else:
            return frame is not None
    return False
