"""Timing and Markdown tables. This module imports only the standard library."""

import subprocess
import sys
import time

SPATIALDA = [sys.executable, "-c", "from napari_spatialda.cli import main; main()"]
# The peak memory of a child starts at the size of its parent, so a small launcher starts it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# ru_maxrss is in bytes on macOS and in kilobytes on Linux.
_RSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e6


def measure_process(*command):
    """Run ``command`` as a process, and return its wall time in seconds and peak memory in GB."""
    start_time = time.perf_counter()
    launcher = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT]
    peak_rss = int(subprocess.check_output([*launcher, *map(str, command)]))
    return time.perf_counter() - start_time, peak_rss / _RSS_UNITS_PER_GB


def measure_min_time(function, repeat_count=3):
    """Return the minimum duration in seconds of ``repeat_count`` calls of ``function``."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def print_table(rows):
    """Print the dictionaries ``rows`` as a Markdown table with the union of their keys."""
    headers = list(dict.fromkeys(key for row in rows for key in row))
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for row in rows:
        print(f"| {' | '.join(_format_value(row.get(header, '')) for header in headers)} |")
    print(flush=True)


def _format_value(value):
    return f"{value:.2f}" if isinstance(value, float) else str(value)
