"""A small pool of threads for GIL-free kernels, and the sharing of cores with the BLAS."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from queue import SimpleQueue

from threadpoolctl import ThreadpoolController

from fastpca import _config

# A job works until it yields. Between its steps, an error or Ctrl-C can stop it.
Job = Iterator[None]

# Waking a helper takes about a third of this.
LEAST_SHARE_SECONDS = 1.5e-4


class _Crew:
    """The jobs of one call, taken in turn by the caller and by any helpers that arrive."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.jobs = deque(jobs)
        self.errors: list[BaseException] = []

    def work(self) -> None:
        try:
            while not self.errors and (job := self._next()) is not None:
                for _ in job:
                    if self.errors:
                        break
        except BaseException as error:
            self.errors.append(error)

    def _next(self) -> Job | None:
        try:
            return self.jobs.popleft()
        except IndexError:
            return None


class _Pool:
    """Daemon helpers. Unlike an executor's, they still serve once the main thread has ended."""

    def __init__(self) -> None:
        self.calls: SimpleQueue[tuple[_Crew, threading.Lock]] = SimpleQueue()
        self.size = 0

    def call(self, crew: _Crew, seats: list[threading.Lock]) -> None:
        while self.size < len(seats):
            threading.Thread(target=self._serve, name="fastpca", daemon=True).start()
            self.size += 1
        for seat in seats:
            self.calls.put((crew, seat))

    def _serve(self) -> None:
        while True:
            crew, seat = self.calls.get()
            if seat.acquire(blocking=False):
                crew.work()
                seat.release()
            del crew  # Its errors hold on to the user's data.


class _BlasTurns:
    """The BLAS thread count is process-wide, so calls that want different counts take turns.

    Calls that want the same count overlap. If the first of them had to set it, that one waits
    for the rest and restores it: threadpoolctl ignores every other thread meanwhile.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.holders = 0
        self.open_to: int | None = None  # The count in force, while others may join.
        self.to_restore: int | None = None

    def outside_limit(self) -> int:
        with self.changed:
            counts = (library.num_threads for library in _blas().lib_controllers)
            return self.to_restore or min(counts, default=os.cpu_count() or 1)

    def enter(self, limit: int, on_exit: ExitStack) -> None:
        with self.changed:
            while (self.holders or self.to_restore) and self.open_to != limit:
                self.open_to = None  # Let no newcomer prolong the wait.
                self.changed.wait()
            self.open_to = limit
            if not (self.holders or self.to_restore) and limit < (outside := self.outside_limit()):
                on_exit.callback(self._restored)
                self.to_restore = outside
                on_exit.enter_context(_blas().limit(limits=limit))
                on_exit.callback(self._await_the_rest)
            self.holders += 1
            on_exit.callback(self._leave)

    def _leave(self) -> None:
        with self.changed:
            self.holders -= 1
            self.changed.notify_all()

    def _await_the_rest(self) -> None:
        with self.changed:
            self.open_to = None
            self.changed.wait_for(lambda: self.holders == 0)

    def _restored(self) -> None:
        with self.changed:
            self.to_restore = None
            self.changed.notify_all()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)

    return ThreadpoolController().select(user_api="blas")


def _start_afresh() -> None:
    global _pool, _turns
    _pool, _turns = _Pool(), _BlasTurns()


_pool, _turns = _Pool(), _BlasTurns()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)


def available() -> int:
    """The threads that one call may use."""
    if (asked := _config.current().n_threads) is not None:
        return int(asked)
    allowed = _turns.outside_limit()
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(allowed, int(openmp) or allowed) if openmp.isdecimal() else allowed


def seconds_for(flops: float, n_bytes: float) -> float:
    """Roughly how long one core takes. It sizes shares and steps, so a factor of 3 is close."""
    return flops / 8e10 + n_bytes / 2e10


def worth_using(seconds: float) -> int:
    """The threads for work that would take one thread this long."""
    shares = int(seconds / LEAST_SHARE_SECONDS)
    return 1 if shares < 2 else min(shares, available())


@contextmanager
def blas_limit(limit: int) -> Iterator[None]:
    """Run BLAS and LAPACK calls on at most `limit` threads. Does not nest."""
    with ExitStack() as on_exit:
        _turns.enter(limit, on_exit)
        yield


def run(jobs: Iterable[Job], n_threads: int) -> None:
    """Finish the jobs, in any order. The first error stops them all and is raised."""
    crew = _Crew(jobs)
    seats = [threading.Lock() for _ in range(min(n_threads, len(crew.jobs)) - 1)]
    try:
        _pool.call(crew, seats)
        crew.work()
        # Taking a seat waits for its helper, or keeps away one that has not arrived.
        for seat in seats:
            seat.acquire()
    except BaseException as error:
        crew.errors.append(error)
    if crew.errors:
        crew.jobs.clear()
        raise crew.errors[0]


def each(function: Callable[[slice], None], parts: list[slice], n_threads: int) -> None:
    """`run`, for jobs of one step."""
    run([map(function, [part]) for part in parts], n_threads)


def split(whole: slice, pieces: int, multiple: int = 1) -> list[slice]:
    """Cut a range into at most `pieces` near-equal parts, each starting on a multiple."""
    units = -((whole.start - whole.stop) // multiple)
    pieces = min(pieces, units)
    starts = [whole.start + units * piece // pieces * multiple for piece in range(pieces)]
    return [slice(*ends) for ends in pairwise([*starts, whole.stop])]
