"""Health, and Prometheus's metrics. A run is counted once, as it ends, so its tasks pay nothing."""

from collections import Counter as Tally
from operator import attrgetter

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from asyncflow.core.states import ENDED_RUN
from asyncflow.engine.engine import Engine
from asyncflow.engine.flow import Flow
from asyncflow.engine.overview import WAITING
from asyncflow.web.answers import Json
from asyncflow.web.site import TheSite

router = APIRouter(tags=["monitoring"])
_BUCKETS = (0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400)


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self._host = engine._host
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
        self._host.run_changes.add(self._count)

    def _count(self, flow: Flow) -> None:
        if flow.run_state in ENDED_RUN:
            info = flow.info
            self._runs.labels(info.dag_id, flow.run_state).inc()
            self._seconds.labels(info.dag_id).observe((info.ended or 0) - info.created)
            for state, count in Tally(map(attrgetter("state"), flow.each())).items():
                self._instances.labels(info.dag_id, state or WAITING).inc(count)

    def text(self) -> bytes:
        host = self._host
        self._active.clear()
        for labels, count in Tally((f.info.dag_id, f.run_state) for f in host.runs.active).items():
            self._active.labels(*labels).set(count)
        for pool in host.limits.pool_sizes:
            self._taken.labels(pool).set(host.limits.taken_in(pool))
        return generate_latest(self._registry)


@router.get("/health")
async def health(request: Request) -> Json:
    """It needs no credentials, and so says only whether runs can start."""
    site = request.app.state.site
    is_well = site.host.is_open and site.engine.store_error is None
    return Json({"status": "ok" if is_well else "down"}, 200 if is_well else 503)


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, site: TheSite) -> Response:
    """In Prometheus's text format."""
    return Response(request.app.state.metrics.text(), media_type="text/plain; version=0.0.4")
