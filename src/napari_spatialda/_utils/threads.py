"""A parallel map on a thread pool."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_thread_count: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order. The bounded lookahead limits memory and cancel time."""
    thread_count = os.cpu_count() or 1
    thread_count = min(thread_count, max_thread_count or thread_count)
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
