"""One solver on one lasso path, in a process of its own. It needs only NumPy and that solver.

Given several tolerances, from loose to tight, it times the first that passes the referee. It
prints one line of JSON.
"""

import importlib.metadata
import json
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import REFEREE_TOL, objectives

Array = np.ndarray
# A solver takes X, y, the λ grid and a tolerance, and returns coefficients and intercepts.
Solver = Callable[[Array, Array, Array, float], tuple[Array, Array]]


def load_jaxreg(threads: int) -> Solver:
    import jaxreg

    def solve(X: Array, y: Array, lambdas: Array, tol: float) -> tuple[Array, Array]:
        fits = jaxreg.path(X, y, jaxreg.l1(), lambdas=lambdas)
        return fits.coef, fits.intercept

    return solve


def load_adelie(threads: int) -> Solver:
    import adelie

    def solve(X: Array, y: Array, lambdas: Array, tol: float) -> tuple[Array, Array]:
        state = adelie.grpnet(
            adelie.matrix.dense(X, method="naive", n_threads=threads),
            adelie.glm.gaussian(y),
            lmda_path=lambdas.astype(X.dtype),
            tol=tol,
            early_exit=False,
            n_threads=threads,
            progress_bar=False,
        )
        return state.betas.toarray(), state.intercepts

    return solve


def with_centring(path: Callable[[Array, Array, Array, float], Array]) -> Solver:
    """Give an intercept to a solver that fits none."""

    def solve(X: Array, y: Array, lambdas: Array, tol: float) -> tuple[Array, Array]:
        x_mean, y_mean = X.mean(0), y.mean()
        coef = path(X - x_mean, y - y_mean, lambdas, tol).T
        return coef, y_mean - coef @ x_mean

    return solve


def load_sklearn(threads: int) -> Solver:
    from sklearn.linear_model import lasso_path

    return with_centring(
        lambda X, y, lambdas, tol: lasso_path(
            X, y, alphas=lambdas, tol=tol, max_iter=100_000, copy_X=False
        )[1]
    )


def load_celer(threads: int) -> Solver:
    from celer import celer_path

    return with_centring(
        lambda X, y, lambdas, tol: celer_path(X, y, "lasso", alphas=lambdas, tol=tol, prune=True)[1]
    )


def load_skglm(threads: int) -> Solver:
    from skglm import Lasso

    return with_centring(
        lambda X, y, lambdas, tol: Lasso(tol=tol, fit_intercept=False).path(X, y, lambdas)[1]
    )


LOADERS = {
    "jaxreg": load_jaxreg,
    "adelie": load_adelie,
    "scikit-learn": load_sklearn,
    "celer": load_celer,
    "skglm": load_skglm,
}


def peak_megabytes() -> float:
    if (status := Path("/proc/self/status")).exists():
        # On Linux, `getrusage` starts from the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(job: dict[str, Any]) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    folder, name = Path(job["folder"]), job["solver"]
    X = np.load(folder / f"X_{job['dtype']}_{job['order']}.npy")
    y, lambdas, best = (np.load(folder / f"{part}.npy") for part in ("y", "lambdas", "best"))
    report: dict[str, Any] = {}
    if name == "glmnet":
        for part, array in {"X": X.T, "y": y, "lambdas": lambdas}.items():
            array.tofile(folder / f"{part}.bin")
    else:
        solve = LOADERS[name](job["threads"])
        report["version"] = importlib.metadata.version(name)

    def attempt(tol: float, repeats: int) -> tuple[Array, Array, list[float]]:
        if name == "glmnet":
            script = Path(__file__).with_name("glmnet.R")
            command = [job["rscript"], *map(str, (script, folder, *X.shape, tol, repeats))]
            report["version"], *times = subprocess.check_output(command, text=True).split()
            coef = np.fromfile(folder / "coef.bin").reshape(len(lambdas), -1)
            return coef[:, 1:], coef[:, 0], list(map(float, times))
        times, before = [], peak_megabytes()
        for _ in range(repeats):
            start = time.perf_counter()
            coef, intercept = solve(X, y.astype(X.dtype), lambdas, tol)
            times.append(time.perf_counter() - start)
            report.setdefault("process", time.time() - job["started"])
            report.setdefault("memory", peak_megabytes() - before)
        return coef, intercept, times

    for tol in job["tolerances"]:
        coef, intercept, (first,) = attempt(tol, 1)
        values = objectives(np.load(folder / "X_float64_C.npy"), y, lambdas, coef, intercept)
        if (values - best).max() <= REFEREE_TOL:
            times = attempt(tol, int(np.clip(2 / first, 2 if name == "glmnet" else 1, 15)))[2]
            timings = {"tol": tol, "first": first, "warm": min(times)}
            return report | timings | {"objectives": values.tolist()}
    return {}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))), flush=True)
