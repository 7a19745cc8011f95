"""Time truefold against nested GridSearchCV and the fastest alternative, and check that the results match.

    python benchmarks/speed.py [WORKLOAD...] [--scale 10] [--jobs 2] [--no-peers] [--memory]

Each tool runs in its own process on the same outer and inner folds, and ends with a model tuned and
fitted on all rows. With one job the time is CPU time on one thread; else wall time.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, PredefinedSplit, cross_validate
from speed_workloads import WORKLOADS, select_first_best
from threadpoolctl import threadpool_limits

import truefold

SECONDS_TO_REPEAT = 2  # Runs are repeated for this duration, and the minimum time is reported.


def make_outer_folds(workload, X):
    return list(
        (LeaveOneOut() if workload.leave_one_out else KFold(5, shuffle=True, random_state=0)).split(X)
    )


def run_truefold(workload, X, y, jobs):
    cv = "loo" if workload.leave_one_out else make_outer_folds(workload, X)
    result = truefold.evaluate(
        workload.model, X, y, search=workload.grid, cv=cv, metric=workload.metric, checks=False, n_jobs=jobs
    )
    return result.fold_scores, [*result.fold_params, result.best_params]


def run_nested_loop(workload, X, y, tuner):
    """Run nested cross-validation with `tuner`, and return the fold scores and selected parameters.

    The inner folds are the remaining outer folds, as in truefold.
    """
    folds, part = make_outer_folds(workload, X), np.empty(len(y), int)
    for number, (_, test) in enumerate(folds):
        part[test] = number
    take = X.iloc if hasattr(X, "iloc") else X
    scores, picks = [], []
    for train, test in [*folds, (np.arange(len(y)), None)]:
        tuned = tuner(PredefinedSplit(part[train])).fit(take[train], y[train])
        picks.append(getattr(tuned, "best_params_", None))
        if test is not None:
            scores.append(
                get_scorer(workload.metric)(getattr(tuned, "best_estimator_", tuned), take[test], y[test])
            )
    return scores, picks


def run_scikit_learn(workload, X, y, jobs):
    model, grid, metric = workload.model, workload.grid, workload.metric
    if grid:
        return run_nested_loop(
            workload,
            X,
            y,
            lambda cv: GridSearchCV(model, grid, cv=cv, scoring=metric, refit=select_first_best, n_jobs=jobs),
        )
    scores = cross_validate(model, X, y, cv=make_outer_folds(workload, X), scoring=metric, n_jobs=jobs)[
        "test_score"
    ]
    clone(model).fit(X, y)
    return scores, [{}] * (len(scores) + 1)


def run_dask_ml(workload, X, y, jobs):
    from dask_ml.model_selection import GridSearchCV

    grid = {name: list(values) for name, values in workload.grid.items()}
    return run_nested_loop(
        workload,
        X,
        y,
        lambda cv: GridSearchCV(workload.model, grid, cv=cv, scoring=workload.metric, n_jobs=jobs),
    )


def run_one_fold(workload, X, y, jobs):
    """Fit and score one candidate on one fold, as a lower bound on scikit-learn's peak memory."""
    last = {name: values[-1] for name, values in workload.grid.items()}
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))[:1]
    model = clone(workload.model).set_params(**last)
    return cross_validate(model, X, y, cv=folds, scoring=workload.metric)["test_score"], []


RUNNERS = {
    "one fold": run_one_fold,
    "truefold": run_truefold,
    "scikit-learn": run_scikit_learn,
    "dask-ml": run_dask_ml,
}


def measure_workload(name, tool, scale, jobs, repeat=SECONDS_TO_REPEAT):
    """Run workload `name` with `tool`.

    Return the minimum time, peak memory in MB, fold scores, selected parameters and first-call time.
    """
    warnings.simplefilter("ignore")
    workload, clock = WORKLOADS[name], time.process_time if jobs == 1 else time.perf_counter
    run = RUNNERS.get(tool) or (lambda w, X, y, _: run_nested_loop(w, X, y, w.specialists[tool]))
    X, y = workload.table(int(workload.rows * scale))
    times = []
    with threadpool_limits(jobs):
        while not times or (sum(times[1:]) < repeat and sum(times) < 3 * repeat):
            start_time = clock()
            scores, picks = run(workload, X, y, jobs)
            times.append(clock() - start_time)
    if multiprocessing.active_children():  # this process would wait for joblib's workers to time out
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return min(times), peak, np.array(scores), picks, times[0]


def measure_in_subprocess(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_workload, *arguments).result()


def print_peak_memory(options):
    print("| workload | truefold, s | truefold, MB | one scikit-learn fit, MB | ratio |\n" + "|---" * 5 + "|")
    for name in options.workloads:
        (seconds, ours, *_), (_, theirs, *_) = (
            measure_in_subprocess(name, tool, options.scale, options.jobs, 0)
            for tool in ("truefold", "one fold")
        )
        print(f"| {name} | {seconds:.1f} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows by this")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--memory", action="store_true", help="only the peaks, against one fit of scikit-learn"
    )
    options = parser.parse_args()
    if options.memory:
        return print_peak_memory(options)
    print(
        "| workload | scikit-learn, s | truefold, s | ratio | floor | peer | to peer | MB | first | agree |"
    )
    print("|---" * 10 + "|")
    ratios, all_agree = [], True
    for name in options.workloads:
        workload, setting = WORKLOADS[name], (options.scale, options.jobs)
        ours, our_peak, our_scores, our_picks, first = measure_in_subprocess(name, "truefold", *setting)
        theirs, their_peak, their_scores, their_picks, _ = measure_in_subprocess(
            name, "scikit-learn", *setting
        )
        peers = list(workload.specialists) or (["dask-ml"] if workload.grid and find_spec("dask_ml") else [])
        times = (
            {}
            if options.no_peers
            else {peer: measure_in_subprocess(name, peer, *setting)[0] for peer in peers}
        )
        peer = min(times, key=times.get, default=None)
        beside = f"{peer} {theirs / times[peer]:.1f}× | {times[peer] / ours:.1f}×" if peer else " | "
        agree = np.allclose(our_scores, their_scores, rtol=1e-7, atol=0) and our_picks == their_picks
        all_agree &= agree
        ratios += [theirs / ours] if name != "no-search" else []
        print(
            f"| {name} | {theirs:.2f} | {ours:.3f} | {theirs / ours:.1f}× | {workload.floor}× | {beside} "
            f"| {our_peak:.0f} / {their_peak:.0f} | {first:.2f} | {'yes' if agree else 'NO'} |",
            flush=True,
        )
    if ratios:
        print(f"\nGeometric mean of {len(ratios)}: {np.exp(np.mean(np.log(ratios))):.1f}×")
    return int(not all_agree)


if __name__ == "__main__":
    sys.exit(main())
