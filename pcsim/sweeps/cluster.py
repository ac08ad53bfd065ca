"""Runs on Dask: on a scheduler that exists, or on a cluster started for them on this machine."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, Security, as_completed

from pcsim.errors import Error, InputError
from pcsim.support.extras import require
from pcsim.sweeps.specification import Outcome, Specification

_LOOPBACK = "127.0.0.1"
_BATCH, _BATCH_SECONDS = 8, 0.5  # quick runs share a task's cost, and slow ones are still saved soon
_DASK_SETTINGS = {
    # Dask always opens an HTTP port. With no routes it serves nothing, and it is kept to loopback.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",  # idle processes wake less often than at Dask's 20 ms
}
_WORKER_SETTINGS = {
    **{f"DASK_{key.upper().replace('.', '__')}": str(value) for key, value in _DASK_SETTINGS.items()},
    "DASK_LOGGING__DISTRIBUTED": "critical",
    # Dask has glibc return freed memory at once, which makes a run up to three times slower.
    # These keep up to 256 MiB of it, and reuse it for arrays of up to 32 MiB, the most that glibc allows.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def outcomes(
    specification: Specification, runs: Sequence[int], workers: int | None, scheduler: Any
) -> Generator[tuple[int, Outcome], None, None]:
    """Each run's outcome, as it ends. Dask gives a lost worker's runs to the others."""
    count = min(workers or CPU_COUNT, len(runs))
    with local_client(count) if scheduler is None else _connected(scheduler) as client:
        # A task's result, unlike scattered data, is made again when the worker that held it dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it is sent once
            shared = client.submit(lambda itself: itself, specification, pure=False)
        yield from _gather(client, shared, runs)


def _run(batch: Sequence[int], specification: Specification) -> list[Outcome]:
    """The outcomes of a batch's first runs. It stops early if they are slow, so that each is soon saved."""
    ended, due = list[Outcome](), time.monotonic() + _BATCH_SECONDS
    for run in batch:
        ended.append(specification.outcome(run))
        if time.monotonic() > due:
            break
    return ended


def _gather(client: Client, shared: Any, runs: Sequence[int]) -> Iterator[tuple[int, Outcome]]:
    """A run that kills its workers casts suspicion on those queued beside it, so at the end each is tried alone."""
    suspects, alone = list[int](), False
    awaited: dict[Any, Sequence[int]] = {}
    ending = as_completed(loop=client.loop, with_results=True, raise_errors=False)

    def submit(runs: Sequence[int], size: int) -> None:
        if batches := [runs[first : first + size] for first in range(0, len(runs), size)]:
            futures = client.map(_run, batches, specification=shared, pure=False)
            awaited.update(zip(futures, batches))
            ending.update(futures)

    try:
        submit(runs, min(_BATCH, 1 + len(runs) // 16))  # a short sweep still has tasks to spread
        for future, ended in ending:
            batch = awaited.pop(future)
            if isinstance(ended, list):
                submit(batch[len(ended) :], len(ended))
                yield from zip(batch, ended)
            elif future.cancelled():
                raise Error("the cluster stopped before the sweep ended. Start the sweep again to resume.")
            elif not isinstance(problem := ended[1], KilledWorker):
                raise Error(f"a worker cannot load the sweep ({problem!r}). Give it the same packages.")
            elif alone:
                yield batch[0], {"failure": "its worker died at every try. Give workers more memory."}
            else:
                suspects += batch
            if suspects and not awaited:
                alone = True
                submit([suspects.pop(0)], 1)
    finally:
        for future in awaited:
            future.release()


def _connected(scheduler: Any) -> AbstractContextManager[Client]:
    try:
        return nullcontext(scheduler) if isinstance(scheduler, Client) else Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as problem:
        raise InputError(
            f"scheduler: cannot reach {scheduler!r:.60} ({problem}). Give a running scheduler's address."
        ) from None


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """A client of a new cluster that listens on loopback alone, and has no dashboard.

    Loopback is open to every user of the machine, so each connection must show a key that is made for this cluster.
    Workers start from Dask's command, which unlike `multiprocessing` does not run the user's script again.
    """
    require("cryptography", "sweep", "A sweep with local workers")
    security = Security.temporary()
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))  # only ours to read
        certificate, key = Path(scratch, "certificate.pem"), Path(scratch, "key.pem")
        certificate.write_text(security.tls_worker_cert)
        key.write_text(security.tls_worker_key)
        with dask.config.set(_DASK_SETTINGS):
            cluster = LocalCluster(
                n_workers=0,
                host=_LOOPBACK,
                security=security,
                silence_logs=logging.CRITICAL,
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
            )
        stack.enter_context(cluster)
        command = [
            sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address,
            f"--nworkers={workers}", "--nthreads=1", "--memory-limit=0", f"--local-directory={scratch}",
            f"--host={_LOOPBACK}", "--no-dashboard", f"--dashboard-address={_LOOPBACK}:0",
            "--protocol=tls", f"--tls-ca-file={certificate}", f"--tls-cert={certificate}", f"--tls-key={key}",
        ]  # fmt: skip
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # In a session of their own, workers leave Ctrl+C to this process, which then stops them.
        process = subprocess.Popen(command, env=os.environ | _WORKER_SETTINGS | paths, start_new_session=True)
        client = Client(cluster, set_as_default=False)

        def close_after_workers() -> None:
            process.wait()
            client.close()  # cancels whatever is still awaited

        watcher = threading.Thread(target=close_after_workers, daemon=True)
        watcher.start()
        stack.callback(watcher.join)
        stack.callback(process.terminate)
        yield client
