"""One solver on one path, in a process of its own. It needs only NumPy and that solver.

Given several tolerances, from loose to tight, it times the first that passes the referee. It
prints one line of JSON.
"""

import dataclasses
import importlib.metadata
import json
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.path_solvers import LOADERS, Array
from benchmarks.problems import REFEREE_TOL, Problem, objectives


def save(problem: Problem, folder: Path, layout: str) -> None:
    """In NumPy's own formats, which every version of it reads."""
    arrays = {name: part for name, part in vars(problem).items() if part is not None}
    if scipy.sparse.issparse(problem.X):
        scipy.sparse.save_npz(folder / f"sparse_{layout}", arrays.pop("X"), compressed=False)
    np.savez(folder / layout, **arrays)


def load(folder: Path, layout: str) -> Problem:
    arrays = dict(np.load(folder / f"{layout}.npz"))
    if "X" not in arrays:
        arrays["X"] = scipy.sparse.load_npz(folder / f"sparse_{layout}.npz")
    return Problem(**arrays | {"family": str(arrays["family"])})


def run_glmnet(
    job: dict[str, Any], problem: Problem, lambdas: Array, tol: float, repeats: int
) -> tuple[Array, Array, list[float], str]:
    if problem.groups is not None and problem.family != "multinomial":
        raise NotImplementedError("glmnet has groups only across responses.")
    folder, X, is_sparse = Path(job["folder"]), problem.X, scipy.sparse.issparse(problem.X)
    arrays = {"y": problem.y.T, "lambdas": lambdas, "folds": problem.folds}
    arrays |= {"X": X.data, "rows": X.indices, "starts": X.indptr} if is_sparse else {"X": X.T}
    for part, array in arrays.items():
        np.asarray([] if array is None else array, float).tofile(folder / f"{part}.bin")
    script, kind = Path(__file__).with_name("glmnet.R"), "un" * (problem.groups is None) + "grouped"
    arguments = script, folder, *X.shape, tol, repeats, problem.family, kind
    version, *times = subprocess.check_output(
        [job["rscript"], *map(str, arguments)], text=True
    ).split()
    table = np.fromfile(folder / "coef.bin").reshape(-1, len(lambdas), X.shape[1] + 1)
    return table[..., 1:].transpose(1, 2, 0), table[..., 0].T, list(map(float, times)), version


def peak_megabytes() -> float:
    if (status := Path("/proc/self/status")).exists():
        # On Linux, `getrusage` starts from the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(job: dict[str, Any]) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    folder, name = Path(job["folder"]), job["solver"]
    problem = load(folder, f"{job['dtype']}_{job['order']}")
    lambdas, best = (np.load(folder / f"{part}.npy") for part in ("lambdas", "best"))
    report: dict[str, Any] = {}
    if name != "glmnet":
        solve = LOADERS[name](job["threads"])
        report["version"] = importlib.metadata.version(name)

    def attempt(problem: Problem, tol: float, repeats: int) -> tuple[Array, Array, list[float]]:
        if name == "glmnet":
            *result, report["version"] = run_glmnet(job, problem, lambdas, tol, repeats)
            return tuple(result)
        times, before = [], peak_megabytes()
        for _ in range(repeats):
            start = time.perf_counter()
            coef, intercept = solve(problem, lambdas, tol)
            times.append(time.perf_counter() - start)
            report.setdefault("process", time.time() - job["started"])
            report.setdefault("memory", peak_megabytes() - before)
        return coef, intercept, times

    # A peer's cross-validation gets the tolerance with which its path on all rows passes.
    judged = problem if name == "jaxreg" else dataclasses.replace(problem, folds=None)
    tolerances = list(job["tolerances"])
    while tolerances:
        tol = tolerances.pop(0)
        coef, intercept, (first,) = attempt(judged, tol, 1)
        if first > job.get("hopeless", np.inf):
            break
        if len(coef) < len(lambdas):
            continue
        values = objectives(load(folder, "float64_C"), lambdas, coef, intercept)
        if (values - best).max() <= REFEREE_TOL:
            is_whole = judged.folds is problem.folds
            repeats = np.clip(2 / first, 2 if name == "glmnet" else 1, 15) if is_whole else 1
            times = attempt(problem, tol, int(repeats))[2]
            timings = {"tol": tol, "first": first if is_whole else times[0], "warm": min(times)}
            return report | timings | {"objectives": values.tolist()}
        # No solver gains more than a digit from one of these steps.
        del tolerances[
            : int(np.clip(np.nan_to_num(np.log10((values - best).max() / REFEREE_TOL)) - 1, 0, 3))
        ]
    return {}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))), flush=True)
