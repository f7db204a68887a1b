"""Parallel execution of a kernel on torch's threads."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

# Dispatching to a thread takes about as long as processing this many elements.
_MIN_ELEMENTS_PER_THREAD = 100_000
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_POOL = ThreadPoolExecutor()


def run_in_parallel(
    function: Callable[[int, int], object],
    item_count: int,
    element_count: int,
    *,
    calls_torch: bool = False,
) -> None:
    """Call ``function(start, stop)`` on ranges that partition ``range(item_count)``.

    ``element_count`` is the total workload, which limits the number of threads.
    """
    thread_count = min(
        torch.get_num_threads(), item_count, 1 + element_count // _MIN_ELEMENTS_PER_THREAD
    )
    # Outside an OpenMP team, torch would start a nested team in each thread.
    if thread_count < 2 or (calls_torch and not _find_openmp_entry()):
        function(0, item_count)
        return
    bounds = [item_count * index // thread_count for index in range(thread_count + 1)]
    # A list iterator is atomic, so each range goes to one thread.
    ranges = iter(list(itertools.pairwise(bounds)))
    errors: list[BaseException] = []

    def process_ranges(_: object) -> None:
        try:
            for start, stop in ranges:
                function(start, stop)
        except BaseException as error:  # Exceptions cannot propagate through OpenMP.
            errors.append(error)

    # OpenMP's threads spin after each torch call, and would compete with a separate pool.
    if start_thread_team := _find_openmp_entry():
        start_thread_team(_Callback(process_ranges), None, torch.get_num_threads(), 0)
    else:
        list(_POOL.map(process_ranges, range(thread_count)))
    if errors:
        raise errors[0]


@functools.cache
def _find_openmp_entry() -> Any:
    """Return ``GOMP_parallel`` of torch's OpenMP runtime, or None if it has none."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
