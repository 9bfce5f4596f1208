"""What only Dask has: resources, lost workers, TLS, and a port that the engine listens on."""

import asyncio
import os
import pickle
import signal
import ssl
import struct
import time

import dask
import pytest
import trustme
from distributed import Client, Security

from asyncflow import DAG, DefinitionError, Engine, task
from benchmarks.cluster import scratch_cluster
from benchmarks.peers.processes import free_port
from tests.support import (
    COMMAND,
    ROOT,
    is_alive,
    python,
    run_once,
    run_task,
    until,
    wait_until,
    write,
)


async def test_a_run_is_refused_without_a_scheduler():
    with pytest.raises(DefinitionError, match="DASK_SCHEDULER_ADDRESS"):
        await run_task(task(os.getpid, executor="dask"))


async def test_a_scheduler_that_is_not_there_fails_the_try():
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        done = await run_task(task(os.getpid), executor="dask", dask=f"127.0.0.1:{free_port()}")
    assert done.state == "failed" and "127.0.0.1" in done.reason


async def test_queues_and_resources_choose_the_worker_and_waiting_costs_no_try(cluster):
    with DAG("placed", executor="dask") as dag:
        task(os.getppid, task_id="queue", queue="reports")()
        task(os.getppid, task_id="gpu", executor_config={"resources": {"GPU": 1}})()
        task(os.getppid, task_id="rare", queue="rare", execution_timeout=0.9)()
    async with Engine(dask=cluster.address) as engine:
        run = await engine.start(dag)
        queued = await until(run, "rare", "queued")
        assert queued.reason == "waiting for a Dask worker with `rare`"
        await asyncio.gather(*(until(run, name, "success") for name in ("queue", "gpu")))
        worker = cluster.add_worker("--resources", "rare=1")
        await run.wait()
    worker.terminate()
    worker.wait()
    usual = cluster.processes[1].pid
    assert [run.result(name) for name in ("queue", "gpu", "rare")] == [usual, usual, worker.pid]


async def test_dask_does_not_start_a_lost_workers_try_again(tmp_path):
    def work(ti=None):
        with open(tmp_path / "ledger", "a") as file:
            print(ti.task_id, ti.try_number, file=file)
        print(os.getpid())
        time.sleep(600 * (ti.try_number == 1))

    with DAG("lost", executor="dask") as dag:
        task(work, task_id="once")()
        task(work, task_id="safe", on_interrupt="rerun")()
    said = asyncio.Queue()
    with scratch_cluster(tmp_path, PYTHONPATH=str(ROOT)) as cluster:
        doomed = cluster.add_worker()
        async with Engine(dask=cluster.address) as engine:
            engine.subscribe_to_output(said.put_nowait)
            run = await engine.start(dag)
            pids = [(await said.get()).entry.text for _ in range(2)]
            cluster.add_worker()
            doomed.kill()
            await run.wait()
    assert run.states == {"once": "failed", "safe": "success"}
    assert "its Dask worker was lost" in run.get_task_instance("once").reason
    assert sorted((tmp_path / "ledger").read_text().splitlines()) == ["once 1", "safe 1", "safe 2"]
    wait_until(lambda: not any(map(is_alive, pids)))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


async def test_a_caller_without_a_ticket_is_hung_up_on(cluster, tmp_path):
    port, trap = free_port(), pickle.dumps(Trap(tmp_path / "sprung"))
    with DAG("guarded", executor="dask") as dag:
        task(os.getpid, queue="nowhere")()
    async with Engine(dask=cluster.address, dask_listen=f"127.0.0.1:{port}") as engine:
        await until(run := await engine.start(dag), "getpid", "queued")
        await engine.run(one_task())
        frames = (struct.pack("!BQQ", 10, 1, len(data)) + data for data in (bytes(32), trap))
        for said in b"GET / HTTP/1.1\r\nHost: here\r\n\r\n", *frames:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(said)
            assert await reader.read() == b""
            writer.close()
        assert run.states == {"getpid": "queued"} and not (tmp_path / "sprung").exists()
        await run.cancel()


def one_task():
    with DAG("one", executor="dask") as dag:
        task(os.getpid)()
    return dag


async def test_with_tls_the_engine_asks_for_the_clusters_certificate(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        cert := tmp_path / "cert.pem"
    )
    settings = {"CA_FILE": ca, "SCHEDULER__CERT": cert, "WORKER__CERT": cert}
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in settings.items()}
    security = Security(tls_ca_file=str(ca), tls_client_cert=str(cert), require_encryption=True)
    with scratch_cluster(tmp_path, "tls", **env) as cluster:
        cluster.add_worker()
        async with (
            Client(cluster.address, security=security, asynchronous=True) as client,
            Engine(dask=client, dask_listen=f"127.0.0.1:{port}") as engine,
        ):
            assert (await engine.run(one_task())).state == "success"
            stranger = ssl.create_default_context(cafile=ca)
            stranger.maximum_version = ssl.TLSVersion.TLSv1_2  # So that the handshake fails.
            with pytest.raises(OSError):
                await asyncio.open_connection("127.0.0.1", port, ssl=stranger)
            assert (await run_once(one_task(), dask=client)).state == "success"


def test_a_frozen_engines_try_is_stopped(cluster, tmp_path, spawn):
    file = write(
        tmp_path / "frozen.py",
        """
        from asyncflow import DAG, BashOperator
        with DAG("frozen", executor="dask"):
            BashOperator(task_id="bash", bash_command="echo pi''d $$ end; sleep 600")
        """,
    )
    engine = spawn([*COMMAND, "run", file, "--memory", "--dask", cluster.address, "--lease=2"])
    pid = next(line.split('"pid')[1].split()[0] for line in engine.stdout if '"pid' in line)
    engine.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_alive(pid))
    engine.send_signal(signal.SIGCONT)
    assert "interrupted" in engine.stdout.read()


def test_a_cluster_within_this_process():
    local = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    script = f"""
        import asyncio, distributed
        from asyncflow import DAG, Engine, task

        with DAG("d") as dag:
            task(lambda: 1, task_id="one", executor="dask")()

        async def main():
            async with (
                distributed.LocalCluster(processes=False, asynchronous=True, **{local}) as cluster,
                distributed.Client(cluster, asynchronous=True) as client,
                Engine(dask=client) as engine,
            ):
                print(client.scheduler.address[:7], (await engine.run(dag)).result("one"))

        asyncio.run(main())
    """
    assert python(script).stdout == "inproc: 1\n"
