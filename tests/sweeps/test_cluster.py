"""Real schedulers and worker processes, all started here and all on loopback."""

import os
import signal
import ssl
import urllib.error
import urllib.request

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, Security
from distributed.core import rpc

import pcsim
from pcsim.sweeps.cluster import local_client
from pcsim.sweeps.sweep import FailedRunsWarning, Sweep

MODEL = pcsim.load_model("convolution")
ARGUMENTS = {"over": {"y.noise": [0.02, 0.1], "lookahead": [0, 2]}, "seeds": 6, "time": np.arange(16)}


def test_killing_a_worker_changes_no_result(tmp_path, monkeypatch):
    serial = pcsim.sweep(MODEL, workers=0, **ARGUMENTS)
    with local_client(2) as client:
        client.wait_for_workers(2, timeout=60)
        workers, scheduler = client.run(os.getpid), client.cluster.scheduler

        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ports = [c.laddr for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert len(ports) >= 3 and {port.ip for port in ports} == {"127.0.0.1"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="404"):
            direct.open(f"http://127.0.0.1:{scheduler.http_server.port}/info/main/workers.html")

        save, killed = Sweep._keep, []

        def save_and_kill(*arguments):
            save(*arguments)
            busy = [] if killed else [address for address, tasks in client.processing().items() if tasks]
            if busy:
                killed.append(busy[0])
                os.kill(workers[busy[0]], signal.SIGKILL)

        monkeypatch.setattr(Sweep, "_keep", save_and_kill)
        certificate, key = client.security.tls_client_cert, client.security.tls_client_key
        credentials = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
        with dask.config.set({f"distributed.comm.tls.{name}": text for name, text in credentials.items()}):
            spread = pcsim.sweep(MODEL, scheduler=scheduler.address, out=tmp_path, **ARGUMENTS)
        assert killed and killed[0] not in client.nthreads()
    pd.testing.assert_frame_equal(spread, serial, check_exact=True)
    assert (spread["status"] == "done").all()
    assert not any(psutil.pid_exists(pid) for pid in workers.values())


def test_a_run_that_kills_its_worker_fails_alone_on_the_default_cluster():
    def score(result, data):
        if len(result.model.table.description) == 1:
            os._exit(1)
        return {"evidence": result.log_evidence}

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), pytest.warns(FailedRunsWarning):
        table = pcsim.sweep(
            pcsim.load_model("nile"), time=5, over={"description": ["", "!", "ok"]}, solver="reference",
            score=score, workers=1,
        )  # fmt: skip
    assert table["status"].tolist() == ["done", "failed", "done"]
    assert "worker died" in table.loc[1, "failure"]


def test_the_local_cluster_refuses_whoever_lacks_its_key():
    def ask(address, connection_args):
        async def identity():
            async with rpc(address, connection_args=connection_args, timeout=0.3) as server:
                return await server.identity()

        return client.sync(identity)

    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with local_client(1) as client:
        client.wait_for_workers(1, timeout=60)
        scheduler, [(worker, about)] = client.scheduler.address, client.scheduler_info()["workers"].items()
        for address in (scheduler, worker, about["nanny"]):
            assert ask(address, client.security.get_connection_args("client"))["id"]
            with pytest.raises(OSError):
                ask(address, {"ssl_context": keyless})
            with pytest.raises(OSError):
                ask(address.replace("tls:", "tcp:"), {})
        with pytest.raises(OSError):
            Client(scheduler.replace("tls:", "tcp:"), timeout=0.3, set_as_default=False)
        with pytest.raises(OSError):
            Client(scheduler, security=Security.temporary(), timeout=0.3, set_as_default=False)


def test_brian2_runs_in_a_worker():
    arguments = {"over": {"engine": ["native", "brian2"]}, "data": {"time": [0, 1], "volume": [1100, 1000]}}
    table = pcsim.sweep(pcsim.load_model("nile"), workers=1, **arguments)
    assert table["status"].tolist() == ["done", "done"]
    assert table["free_action"][1] == pytest.approx(table["free_action"][0], rel=1e-6)
