"""Health, and Prometheus's metrics. A run is counted once, as it ends, so its tasks pay nothing."""

from collections import Counter as Tally

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from asyncflow.core.states import ENDED_RUN
from asyncflow.engine.api import overview
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.run import Run
from asyncflow.web.responses import Json
from asyncflow.web.site import TheSite

router = APIRouter(tags=["monitoring"])
_BUCKETS = (0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400)


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self._internals = internals_of(engine)
        registry = self._registry = CollectorRegistry()  # The host's own is left alone.
        labels = ["dag_id", "state"]
        self._runs = Counter("asyncflow_runs", "Ended runs.", labels, registry=registry)
        self._instances = Counter(
            "asyncflow_task_instances", "Instances of ended runs.", labels, registry=registry
        )
        self._seconds = Histogram(
            "asyncflow_run_seconds",
            "From a run's creation to its end.",
            ["dag_id"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._active = Gauge("asyncflow_active_runs", "Runs here.", labels, registry=registry)
        self._taken = Gauge("asyncflow_pool_slots_taken", "Here.", ["pool"], registry=registry)
        overview.on_run_change(self._internals.topics, self._count)

    def _count(self, run: Run) -> None:
        if run.state in ENDED_RUN:
            self._runs.labels(run.dag_id, run.state).inc()
            self._seconds.labels(run.dag_id).observe(run.duration)
            for state, count in overview.count_instances(run).items():
                self._instances.labels(run.dag_id, state or overview.WAITING).inc(count)

    def text(self) -> bytes:
        limits, runs = self._internals.limits, self._internals.active_runs()
        for dag_id in self._internals.catalog.ids():  # A series that begins at 1 shows no increase.
            for state in ENDED_RUN:
                self._runs.labels(dag_id, state)
                self._instances.labels(dag_id, state)
        self._active.clear()
        for labels, count in Tally((run.dag_id, run.state) for run in runs).items():
            self._active.labels(*labels).set(count)
        for pool in limits.pool_sizes:
            self._taken.labels(pool).set(limits.taken_in(pool))
        return generate_latest(self._registry)


@router.get("/health")
async def health(request: Request) -> Json:
    """It needs no credentials, and so says only whether runs can start."""
    is_healthy = request.app.state.site.is_healthy
    return Json({"status": "ok" if is_healthy else "down"}, 200 if is_healthy else 503)


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, site: TheSite) -> Response:
    """In Prometheus's text format."""
    return Response(request.app.state.metrics.text(), media_type="text/plain; version=0.0.4")
