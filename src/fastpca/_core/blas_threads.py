"""Limits on the threads of SciPy's and NumPy's BLAS. Every call that may use them comes by here.

OpenBLAS has one thread count for the process. So calls that want the same count overlap, calls that
want different counts take turns, and the last to leave restores the count. On Windows, threaded
calls always take turns. MKL and OpenMP builds have a count for each thread, which each call lowers
and restores for itself.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from fastpca._core import machine

P = ParamSpec("P")
T = TypeVar("T")

# A fork can be held up by a lock that a fitting thread owns, such as h5py's. So calls give way to
# a fork only for this long, and then go on with one thread, which a fork does not harm.
FORK_SECONDS = 1.0
# On Windows, Ctrl-C does not end a wait for a lock. So long waits are made of ones this short.
WAIT_SECONDS = 0.05
# OpenBLAS's queue of work on Windows can form a cycle, and hang, if two threaded calls overlap.
THREADED_CALLS_MAY_OVERLAP = sys.platform != "win32"


class _Library(NamedTuple):
    """One BLAS. `set` may return the value that undoes it, as MKL's does."""

    path: str
    get: Callable[[], int]
    set: Callable[[int], int | None]
    is_per_thread: bool = False


class _Libraries(NamedTuple):
    scipys: list[_Library]  # Empty if threadpoolctl cannot see it, as with Apple's Accelerate.
    shared: list[_Library]  # SciPy's and NumPy's, if their count is the process's.
    per_thread: list[_Library]


def _wheel_of(path: str) -> str | None:
    """The package whose wheel bundles a library, or None for one of conda or of the system."""
    folder = Path(path).parent
    if folder.name in (".dylibs", ".libs"):
        return folder.parent.name
    return folder.stem if folder.suffix == ".libs" else None


def _library(controller: Any) -> _Library:
    path, symbols = controller.filepath, controller.dynlib
    if controller.internal_api == "mkl":
        return _Library(path, symbols.MKL_Get_Max_Threads, symbols.MKL_Set_Num_Threads_Local, True)
    is_openmp = controller.internal_api == "openblas" and controller.threading_layer == "openmp"
    if is_openmp and hasattr(symbols, "omp_set_num_threads"):
        symbols.omp_set_num_threads.restype = None
        return _Library(path, symbols.omp_get_max_threads, symbols.omp_set_num_threads, True)
    get_count, set_count = _hide_our_limit(controller.__class__)
    return _Library(path, partial(get_count, controller), partial(set_count, controller))


@cache
def _hide_our_limit(kind: Any) -> tuple[Callable[[Any], int], Callable[[Any, int], None]]:
    """Make threadpoolctl read and set the count that we will restore. Returns its own methods.

    Otherwise a limit that another thread sets during our call, as scikit-learn's KMeans does,
    saves our lowered count and later restores it for good.
    """
    # Recent versions ignore all threads but one in `set_num_threads`, and then call this method.
    setter = next(n for n in ("_real_set_num_threads", "set_num_threads") if hasattr(kind, n))
    get_count, set_count = kind.get_num_threads, getattr(kind, setter)

    def get_outside(controller: Any) -> int:
        with _turns.lock:
            return _turns.outside.get(controller.filepath) or get_count(controller)

    def set_outside(controller: Any, count: int) -> None:
        with _turns.lock:
            if controller.filepath in _turns.outside:
                _turns.outside[controller.filepath] = count
                count = min(count, _turns.limit)
            set_count(controller, count)

    kind.get_num_threads = get_outside
    setattr(kind, setter, set_outside)
    return get_count, set_count


@cache
def _libraries() -> _Libraries:
    """Other wheels, such as scs, bundle a serial BLAS. Those are neither followed nor limited."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    by_wheel = {
        wheel: [_library(each) for each in found if _wheel_of(each.filepath) == wheel]
        for wheel in ("scipy", "numpy", None)
    }
    scipys, numpys = (by_wheel[wheel] or by_wheel[None] for wheel in ("scipy", "numpy"))
    both = {library.path: library for library in scipys + numpys}.values()
    return _Libraries(
        scipys,
        [library for library in both if not library.is_per_thread],
        [library for library in both if library.is_per_thread],
    )


class _Turns:
    """Who holds the limit. Changes are recorded first, so `leave` can undo them after Ctrl-C."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.holders: set[int] = set()
        self.limit = 0  # The holders' limit.
        self.is_open = False  # Whether other callers may still join them.
        self.outside: dict[str, int] = {}  # The process's counts to restore, by library.
        self.own: dict[int, list[tuple[_Library, int]]] = {}  # The same for each thread's counts.
        self.forking: set[int] = set()
        self.fork_deadline = 0.0

    def outside_limit(self) -> int | None:
        with self.lock:
            counts = [self.outside.get(each.path) or each.get() for each in _libraries().scipys]
        return max(counts, default=None)

    def enter(self, thread: int, limit: int) -> None:
        with self.lock:
            libraries = _libraries()
            while True:
                if self.forking and not self._give_way_to_forks():
                    limit = 1
                if not self.holders or (self.is_open and self.limit == limit):
                    break
                self.is_open = False  # Let no newcomer prolong the wait.
                self.changed.wait(WAIT_SECONDS)
            is_first = not self.holders
            self.holders.add(thread)
            if is_first:
                self.is_open, self.limit = False, limit
                for library in libraries.shared:
                    count = library.get()
                    wanted = min(self.outside.setdefault(library.path, count), limit)
                    if wanted != count:
                        library.set(wanted)
                self.is_open = THREADED_CALLS_MAY_OVERLAP or limit == 1 or not libraries.shared
            for library in libraries.per_thread:
                if (count := library.get()) > limit:
                    (own := self.own.setdefault(thread, [])).append((library, count))
                    if (undoing := library.set(limit)) is not None:
                        own[-1] = library, undoing

    def leave(self, thread: int) -> None:
        with self.lock:
            for library, count in self.own.get(thread, ()):
                library.set(count)
            self.own.pop(thread, None)
            self.holders.discard(thread)
            self.changed.notify_all()
            if self.forking:  # Setting OpenBLAS's count can start its threads.
                self._give_way_to_forks()
            if not self.holders:
                self.restore()

    def restore(self) -> None:
        for library in _libraries().shared if self.outside else ():
            if (count := self.outside.get(library.path)) is not None:
                if count != library.get():
                    library.set(count)
                del self.outside[library.path]

    def _give_way_to_forks(self) -> bool:
        """Wait for them to end, and return whether they did."""
        while self.forking and (seconds := self.fork_deadline - time.monotonic()) > 0:
            self.changed.wait(min(seconds, FORK_SECONDS))
        return not self.forking

    def before_fork(self, thread: int) -> None:
        """OpenBLAS stops its threads at a fork, and a call that is using them would never end."""
        with self.lock:
            self.forking.add(thread)
            self.fork_deadline = float("inf")
            try:
                while self.limit > 1 and self.holders - {thread}:
                    self.changed.wait()
            finally:
                self.fork_deadline = time.monotonic() + FORK_SECONDS

    def after_fork(self, thread: int) -> None:
        with self.lock:
            self.forking.discard(thread)
            self.changed.notify_all()


def _start_afresh() -> None:
    global _turns
    inherited, _turns = _turns, _Turns()
    inherited.restore()


_turns = _Turns()
if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: _turns.before_fork(threading.get_ident()),
        after_in_parent=lambda: _turns.after_fork(threading.get_ident()),
        after_in_child=_start_afresh,
    )


def outside_limit() -> int | None:
    """The thread count of SciPy's BLAS, as it would be without any limit of ours, if known."""
    return _turns.outside_limit()


def own_counts() -> list[tuple[_Library, int]]:
    """The counts that hold for the calling thread alone. A helper takes them on by `adopt`."""
    with _turns.lock:
        return [(library, library.get()) for library in _libraries().per_thread]


def adopt(counts: list[tuple[_Library, int]]) -> None:
    for library, count in counts:
        library.set(count)


def call(limit: int, function: Callable[..., T], *args: Any) -> T:
    """Call a function with the BLAS on at most `limit` threads. A nested call keeps the limit."""
    turns, thread = _turns, threading.get_ident()
    if thread in turns.holders:
        return function(*args)
    if limit > 1:  # The BLAS's threads wait by spinning, so they stall if they must share a core.
        limit = min(limit, machine.cores())
    # Ctrl-C can cut a context manager's own entry or exit short. Here it can hit only one of the
    # two calls to `leave`, and the other cleans up.
    try:
        try:
            turns.enter(thread, limit)
            return function(*args)
        finally:
            turns.leave(thread)
    except BaseException:
        with suppress(RuntimeError):  # On Python 3.14 it can also strand the lock of a `with`.
            turns.lock.release()
        turns.leave(thread)
        raise


def serial(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that uses NumPy's `@` or `linalg` on small matrices: it gets one thread."""

    @wraps(function)
    def on_one_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        return call(1, partial(function, *args, **kwargs))

    return on_one_thread
