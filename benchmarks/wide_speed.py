"""Time and peak memory of the functions that fit models, by the shape of the data.

    python benchmarks/wide_speed.py [PATTERN] [--scale 0.1 1] [--seconds 600] [--gigabytes 8] [--profile]

Each job runs in a single-threaded subprocess, with time and memory limits. CPU time excludes imports
and data generation; peak memory includes both. Two scales show how the cost depends on the size.
"""

import argparse
import cProfile
import multiprocessing
import os
import pstats
import re
import resource
import sys
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stdout

from threadpoolctl import threadpool_limits
from wide_cases import CASES


def measure_job(name, size, options, answer):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CPU, (options.seconds, options.seconds))
    resource.setrlimit(resource.RLIMIT_AS, (int(options.gigabytes * 2**30),) * 2)
    profile = cProfile.Profile()
    with tempfile.TemporaryDirectory() as directory, chdir(directory), threadpool_limits(1):
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            job = CASES[name][0](size)
            start_time = time.process_time()
            status = profile.runcall(job) if options.profile else job()
        seconds = time.process_time() - start_time
    if options.profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats("truefold/", 36)
        pstats.Stats(profile).sort_stats("time").print_stats(8)
    if not (name.startswith("command") and status == 2):
        answer.put(f"{seconds:.2f} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:,.0f}")


def measure_in_subprocess(name, size, options):
    """Run job `name` in a subprocess, and return its formatted time and memory (None if it fails)."""
    context = multiprocessing.get_context("fork")
    answer = context.SimpleQueue()
    process = context.Process(target=measure_job, args=(name, size, options, answer))
    process.start()
    process.join()
    return None if answer.empty() else answer.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match")
    parser.add_argument("--scale", type=float, nargs="+", default=[0.1, 1], help="shares of the full size")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--gigabytes", type=float, default=8, help="of address space")
    parser.add_argument("--profile", action="store_true")
    options, failed = parser.parse_args(), False
    print(
        "| Job |" + " Size | s | MB |" * len(options.scale) + "\n|---" + "|---" * 3 * len(options.scale) + "|"
    )
    for name, (_, full) in CASES.items():
        if re.search(options.pattern, name):
            sizes = [int(full * scale) for scale in options.scale]
            cells = [measure_in_subprocess(name, size, options) for size in sizes]
            failed |= None in cells
            shown = (f"{size:,} | {cell or 'failed | '}" for size, cell in zip(sizes, cells, strict=True))
            print(f"| {name} | {' | '.join(shown)} |", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
