"""Records outputs and warm CPU times, and compares two recordings, to show that a change altered neither.

    python benchmarks/snapshot.py record DIR [--only REGEX] [--repeats N]
    python benchmarks/snapshot.py compare OLD NEW [--only REGEX] [--brief]

It uses public names only, so PYTHONPATH can point it at any checkout. Each case is a file, which recording replaces.
"""

import argparse
import json
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pcsim
from pcsim import lab

TOLERANCE, SLOWER = 1e-8, 1.10
ROUND_SECONDS = 0.05  # a quick case is repeated for this long

# Each shipped model's samples, and the interval between them. The geyser is discrete.
SHIPPED = {
    "birdsong": (24, 1),
    "bogacz": (4, 1),
    "convolution": (32, 1),
    "double_well": (24, 1),
    "end_stopping": (4, 1),
    "lorenz": (24, 1),
    "lynx_hare": (12, 0.25),
    "network": (16, 1),
    "nile": (32, 1),
    "oddball": (16, 1),
    "pendulum": (24, 0.1),
    "quadrotor": (24, 0.0083),
    "regions": (16, 1),
    "spring": (32, 1),
    "tanks": (16, 4),
    "ventriloquist": (32, 1),
}
LEARNT_NOISE = {"about": 0.2, "factor": 3}
SOLVERS: dict[str, dict[str, Any]] = {
    "reference": {"solver": "reference"},
    "sampled": {},
    "sampled3": {"lookahead": 3},
    "continuous": {"scheme": "continuous"},
    "local": {"scheme": "local"},
    "spiking": {"solver": "spiking", "neurons": 400},
}


class Case(NamedTuple):
    """`call(*given(), **settings)` is timed; `given` is not."""

    name: str
    call: Callable[..., Any]
    given: Callable[[], tuple]
    settings: dict[str, Any] | None = None


def network(nodes: int) -> "pcsim.Model":
    changes = {"x.size": nodes, "y.columns": [f"y{k}" for k in range(nodes)], "A.shape": [nodes, nodes]}
    return pcsim.load_model("network").updated(changes)


def driven(flow: str, output: str) -> "pcsim.Model":
    return pcsim.Model(
        equations=f"dx/dt = {flow}\ny = {output}",
        dt=1,
        variables={
            "x": {"noise": 0.5, "start": 0, "start_sd": 1},
            "y": {"columns": ["y"], "noise": LEARNT_NOISE},
            "u": {"columns": ["u"]},
        },
        parameters={"a": {"mean": 0.5, "sd": 0.2}, "b": {"mean": 1, "sd": 0.5}},
    )


MADE: dict[str, Callable[[], "pcsim.Model"]] = {
    "network4": partial(network, 4),
    "network24": partial(network, 24),
    "regions3": lambda: pcsim.load_model("regions").updated(
        {"x.size": 3, "y.columns": ["y0", "y1", "y2"], "log_rate.shape": 3}
    ),
    "tanh": partial(driven, "-a * x - 0.5 * tanh(x) + b * u", "x"),
    "rectified": partial(driven, "-a * x + b * u", "relu(x)"),
}


@cache
def model_of(name: str) -> "pcsim.Model":
    return MADE[name]() if name in MADE else pcsim.load_model(name)


def simulated(name: str, samples: int | np.ndarray | None = None, seed: int = 0) -> Any:
    model, (usual, interval) = model_of(name), SHIPPED.get(name, (0, 1))
    times = samples if isinstance(samples, np.ndarray) else interval * np.arange(samples or usual)
    wave = np.sin(0.4 * np.arange(len(times)))
    inputs = {"envelope": wave**2, "pwm": np.outer(wave, [1, 0, 0.5, 0]), "pump": 2 + wave, "u": wave}
    parameters = None
    if name.startswith("network"):
        eye = partial(np.eye, model.variables["x"].size)
        parameters = {"A": 0.5 * eye(k=-1) - 0.5 * eye(k=1) - 0.5 * eye()}
    known = {variable.name: inputs[variable.name] for variable in model.having("input")}
    return pcsim.simulate(model, times, seed, known, parameters)


@cache
def problem(name: str, samples: int | None = None, form: str = "plain", seed: int = 0) -> tuple["pcsim.Model", Any]:
    """A model and its data, rounded so that a change in the simulator's last digits reaches no other case."""
    model, random = model_of(name), np.random.default_rng(seed)
    count, interval = samples or SHIPPED[name][0], SHIPPED.get(name, (0, 1))[1]
    if form == "trials":
        return model, [problem(name, count - 2 * k, seed=k)[1] for k in range(3)]
    gaps = random.choice([0.5, 1, 1.25], count) + 12 * (np.arange(count) == count // 2)
    data = simulated(name, interval * np.cumsum(gaps) if form == "uneven" else count, seed)
    data = data.astype(np.float32).astype(float)
    for output in model.having("output") if form == "missing" else ():
        values = data[output.name].values
        values[random.random(values.shape) < 0.1] = values[count // 2 : count // 2 + 2] = np.nan
    return model, data


def rows(name: str, samples: int | None = None, form: str = "plain") -> tuple["pcsim.Model", list]:
    model, data = problem(name, samples, form)
    columns = {v.name: data[v.name].values for v in model.having("output", "input")}
    return model, [({key: v[k] for key, v in columns.items()}, t) for k, t in enumerate(data["time"].values.tolist())]


def stream(model: "pcsim.Model", samples: list, **settings: Any) -> list:
    running = pcsim.Stream(model, **settings)
    readings = [running.push(sample, time) for sample, time in samples]
    return [reading for reading in readings if reading is not None] + running.pending()


@cache
def learnt(how: str, name: str, samples: int) -> tuple["pcsim.Learnt"]:
    if how == "sleep":
        return (pcsim.sleep(*learnt("wake", name, samples)),)
    return (getattr(pcsim, how)(*problem(name, samples)),)


def inference_cases() -> Iterator[Case]:
    for name in SHIPPED:
        given = partial(problem, name)
        yield Case(f"simulate/{name}", simulated, lambda name=name: (name,))
        for solver, settings in SOLVERS.items():
            yield Case(f"infer/{name}/{solver}", pcsim.infer, given, settings)
            if solver != "reference":
                yield Case(f"circuit/{name}/{solver}", pcsim.build_circuit, given, settings)
        for ahead in (0, 3):
            yield Case(f"stream/{name}/ahead{ahead}", stream, partial(rows, name), {"lookahead": ahead})
    for name in ("convolution", "pendulum"):
        given, smoother = partial(problem, name), {"solver": "reference", "lookahead": "all"}
        yield Case(f"infer/{name}/smoother", pcsim.infer, given, smoother)
        yield Case(f"infer/{name}/continuous2", pcsim.infer, given, {"scheme": "continuous", "lookahead": 2})
        yield Case(f"infer/{name}/spiking2", pcsim.infer, given, SOLVERS["spiking"] | {"lookahead": 2})
        yield Case(f"predict/{name}", pcsim.predict, given, {"observe": 12, "future": 4})
        for form in ("missing", "uneven", "trials"):
            for solver, settings in SOLVERS.items():
                yield Case(f"{form}/{name}/{solver}", pcsim.infer, partial(problem, name, 16, form), settings)
            if form != "trials":
                yield Case(f"{form}/{name}/stream", stream, partial(rows, name, 40, form), {"lookahead": 1})
    for name in ("birdsong", "bogacz", "double_well", "pendulum"):
        yield Case(f"infer/{name}/laplace", pcsim.infer, partial(problem, name), {**smoother, "method": "laplace"})
    for solver in ("sampled", "continuous", "spiking"):
        yield Case(f"infer/rectified/{solver}", pcsim.infer, partial(problem, "rectified", 24), SOLVERS[solver])
    biology = {"calibrate": "model", "delay": 0.001, "membrane_noise": 0.1, "killed": 0.1}
    given = partial(problem, "convolution", 12)
    yield Case("infer/convolution/spiking_biology", pcsim.infer, given, SOLVERS["spiking"] | biology)
    yield Case("infer/convolution/spiking_local", pcsim.infer, given, SOLVERS["spiking"] | SOLVERS["local"])
    for name, solver in (("nile", "sampled"), ("bogacz", "local"), ("ventriloquist", "continuous")):
        settings = SOLVERS[solver] | {"engine": "brian2"}
        yield Case(f"brian2/{name}/{solver}", pcsim.infer, partial(problem, name, 2), settings)


def intervention_cases() -> Iterator[Case]:
    window = {"start": 4, "stop": 9}
    kinds = {
        "precision": lab.scale_precision("y", 0.1, **window),
        "precision_throughout": lab.scale_precision("y", 0.1),
        "silence": lab.silence("y.error", **window),
        "cut": lab.cut(source="y.error", **window),
        "delay": lab.delay(source="x.prediction", ms=1, **window),
    }
    for kind, intervention in kinds.items():
        for solver, plain in SOLVERS.items():
            settings = plain | {"interventions": [intervention]}
            if solver in ("sampled", "spiking"):
                yield Case(f"lab/{kind}/wake/{solver}", pcsim.wake, partial(problem, "network4", 14), settings)
            # A delay upsets the local circuit of a model with precise outputs, which takes long to give up.
            names = ("tanh",) if (kind, solver) == ("delay", "local") else ("convolution", "double_well")
            for name in names if kind != "precision_throughout" else ():
                yield Case(f"lab/{kind}/{name}/{solver}", pcsim.infer, partial(problem, name, 14), settings)


def learning_cases() -> Iterator[Case]:
    sizes = {"network4": 160, "network24": 300, "regions3": 80, "oddball": 40, "tanh": 48, "rectified": 48}
    for name, samples in sizes.items():
        given = partial(problem, name, samples)
        yield Case(f"fit/{name}", pcsim.fit, given)
        yield Case(f"wake/{name}/default", pcsim.wake, given)
        yield Case(f"sleep/{name}", pcsim.sleep, partial(learnt, "wake", name, samples))
        if name in ("network4", "regions3", "tanh"):
            yield Case(f"wake/{name}/local", pcsim.wake, given, {"traces": "local"})
            yield Case(f"wake/{name}/spiking", pcsim.wake, partial(problem, name, 24), SOLVERS["spiking"])
    yield Case("fit/lynx_hare", pcsim.fit, partial(problem, "lynx_hare"), {"starts": 1})
    for name in ("lynx_hare", "tanks"):
        yield Case(f"wake/{name}/default", pcsim.wake, partial(problem, name))
    for form in ("missing", "trials"):
        yield Case(f"fit/network4/{form}", pcsim.fit, partial(problem, "network4", 60, form))
        yield Case(f"wake/network4/{form}", pcsim.wake, partial(problem, "network4", 60, form))

    def next_day() -> tuple:
        return *learnt("sleep", "network4", 160), problem("network4", 80, seed=1)[1]

    yield Case("sleep/network4/fitted", pcsim.sleep, partial(learnt, "fit", "network4", 160))
    yield Case("wake/network4/next_day", pcsim.wake, next_day, {"forgetting": 0.5})
    yield Case("audit/network4", pcsim.audit, next_day)


def long_cases() -> Iterator[Case]:
    for solver, samples in (("reference", 50_000), ("sampled", 20_000), ("continuous", 2000), ("local", 2000)):
        settings = SOLVERS[solver] | ({} if solver == "reference" else {"record": False})
        yield Case(f"long/ventriloquist/{solver}", pcsim.infer, partial(problem, "ventriloquist", samples), settings)
        yield Case(f"long/convolution/{solver}", pcsim.infer, partial(problem, "convolution", 512), SOLVERS[solver])
    yield Case("long/convolution/missing", pcsim.infer, partial(problem, "convolution", 512, "missing"))
    yield Case("long/birdsong/sampled", pcsim.infer, partial(problem, "birdsong", 128), {"lookahead": 2})
    yield Case("long/network24/sampled", pcsim.infer, partial(problem, "network24", 300), {"record": False})
    yield Case("long/network/wake", pcsim.wake, partial(problem, "network", 2048), {"record": False})
    yield Case("long/convolution/simulate", simulated, lambda: ("convolution", 20_000))
    for name, samples in (("ventriloquist", 10_000), ("convolution", 3000), ("pendulum", 200)):
        for form in ("plain", "missing"):
            yield Case(f"long/{name}/stream_{form}", stream, partial(rows, name, samples, form))


def cases() -> Iterator[Case]:
    for group in (inference_cases, intervention_cases, learning_cases, long_cases):
        yield from group()


def described(answer: Any) -> dict[str, Any]:
    """Arrays and plain values by name. An array "mean/x" is judged in units of "sd/x"."""
    if isinstance(answer, pcsim.Error):
        return {"refusal": f"{type(answer).__name__}: {answer}"}
    if isinstance(answer, pcsim.Circuit):
        return {"text": str(answer), "populations": sorted(answer.populations), "links": sorted(answer.projections)}
    if isinstance(answer, list):
        found = {name: np.array([getattr(r, name) for r in answer]) for name in ("time", "free_energy")}
        for name in ("mean", "sd", "errors"):
            each = [getattr(reading, name) for reading in answer]
            found |= {f"{name}/{key}": np.array([values[key] for values in each]) for key in each[0]}
        return found
    if isinstance(answer, pcsim.Result):
        names = "mean sd motion traces free_energy accuracy surprise free_action log_evidence settings facts spikes"
    elif isinstance(answer, pcsim.Learnt):
        names = "mean sd kept evidence log_evidence history errors innovations settings"
    elif hasattr(answer, "data_vars"):
        return {f"drawn/{key}": value.values for key, value in answer.items()}
    else:
        names = "candidates synapses gains held_out"
    found = {}
    for name in names.split():
        value = getattr(answer, name, None)
        if name in ("settings", "facts"):
            found[name] = value
        elif hasattr(value, "items"):
            for key, part in value.items():
                array = np.asarray(part)
                found[f"{name}/{key}"] = array if array.dtype.kind in "fiub" else sorted(set(array.tolist()))
        elif value is not None:
            found[name] = np.asarray(value, float)
    return found


def timed(case: Case, given: tuple) -> tuple[Any, float]:
    started = time.process_time()
    try:
        answer = case.call(*given, **(case.settings or {}))
    except pcsim.Error as refusal:
        answer = refusal
    return answer, time.process_time() - started


def record(folder: Path, only: str, repeats: int) -> None:
    print(f"Recording {Path(pcsim.__file__).parent}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    for case in (case for case in cases() if re.search(only, case.name)):
        given = case.given()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            answer, least = timed(case, given)
            found = described(answer) | {
                "warnings": sorted({str(w.message) for w in caught if w.category is RuntimeWarning})
            }
            for _ in range(repeats):  # the first call may have compiled
                times: list[float] = []
                while sum(times) < ROUND_SECONDS:
                    times.append(timed(case, given)[1])
                least = min(least, *times)
        arrays = {key: value for key, value in found.items() if isinstance(value, np.ndarray)}
        plain = json.dumps({key: value for key, value in found.items() if key not in arrays}, default=str)
        np.savez(folder / f"{case.name.replace('/', '-')}.npz", plain=plain, seconds=least, **arrays)
        print(f"{case.name:<44}{least:9.4f} s  {found.get('refusal', '')[:70]}", flush=True)


def gap(old: np.ndarray, new: np.ndarray, sd: np.ndarray | None) -> float:
    """The largest difference, in s.d. where there is one, and elsewhere over the largest value."""
    if old.shape != new.shape:
        return np.inf
    old, new = old.astype(float), new.astype(float)
    finite = np.isfinite(old)
    if not np.array_equal(old[~finite], new[~finite], equal_nan=True) or not np.isfinite(new[finite]).all():
        return np.inf
    largest = np.abs(old[finite]).max(initial=0) or 1.0
    scale = largest if sd is None else np.where(sd > 1e-7 * largest, sd, largest)[finite]
    return float((np.abs(new[finite] - old[finite]) / scale).max(initial=0))


def mismatches(old: Any, new: Any, place: str = "") -> list[str]:
    """Where plain values differ. Tables may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [m for key in old for m in mismatches(old[key], new.get(key, "(absent)"), f"{place}.{key}".lstrip("."))]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return sorted({m for pair in zip(old, new) for m in mismatches(*pair, place)})
    if isinstance(old, float) and isinstance(new, float):
        return [] if np.isclose(old, new, TOLERANCE, 0, equal_nan=True) else [place]
    return [] if old == new else [place]


def compare(old_folder: Path, new_folder: Path, only: str, brief: bool) -> bool:
    """Prints a line a case, then those past the limits. True if there are none."""
    changed, slower, absent, ratios = [], [], 0, []
    for path in sorted(old_folder.glob("*.npz")):
        if not re.search(only, name := path.stem.replace("-", "/")):
            continue
        if not (new_folder / path.name).exists():
            absent += 1
            continue
        old, new = dict(np.load(path)), dict(np.load(new_folder / path.name))
        text = mismatches(json.loads(str(old.pop("plain"))), json.loads(str(new.pop("plain"))))
        before, after = float(old.pop("seconds")), float(new.pop("seconds"))
        gaps = {"": 0.0} | {
            key: gap(old[key], new[key], old.get(re.sub("^mean/", "sd/", key)) if re.match("mean/|sd/", key) else None)
            for key in old.keys() & new.keys()
        }
        gaps |= dict.fromkeys(old.keys() - new.keys(), np.inf)
        worst = max(gaps, key=gaps.__getitem__)
        ratios.append(after / before)
        line = f"{name:<44}{gaps[worst]:8.1e} {worst:<26.26}{before:8.4f} s x{ratios[-1]:5.2f}  "
        line += f"text differs: {', '.join(text)}" if text else "text same"
        changed += [line] * bool(text or gaps[worst] > TOLERANCE)
        slower += [line] * (ratios[-1] > SLOWER)
        if not brief:
            print(line)
    print(f"\n{len(changed)} changed by more than {TOLERANCE:g}, or in their text", *changed, sep="\n")
    print(f"\n{len(slower)} took more than {SLOWER:.2f} times as long", *slower, sep="\n")
    print(
        f"\n{len(ratios)} compared, {absent} not in {new_folder}; median time ratio {np.median(ratios or np.nan):.2f}"
    )
    return bool(ratios) and not changed and not slower


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    recording.add_argument("folder", type=Path)
    recording.add_argument("--repeats", type=int, default=1, help="rounds of timing, of which the least is kept")
    comparing.add_argument("old", type=Path)
    comparing.add_argument("new", type=Path)
    comparing.add_argument("--brief", action="store_true", help="print only the summary")
    for command in (recording, comparing):
        command.add_argument("--only", default="", help="a regular expression for the names of cases")
    given = parser.parse_args()
    if given.command == "record":
        record(given.folder, given.only, given.repeats)
    else:
        sys.exit(not compare(given.old, given.new, given.only, given.brief))


if __name__ == "__main__":
    main()
