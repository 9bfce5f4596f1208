"""How the two versions of the API differ in form. Routes serve both."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from asyncflow.core.dates import iso
from asyncflow.web.responses import Json

TOKEN_PATH = "/auth/token"


class Version(NamedTuple):
    prefix: str
    airflow: str
    """The release whose replies it is compared with."""
    health: str
    page_size: int
    utc: str
    run_types: Mapping[str, str]
    """Its names for ours, where they differ."""

    def time(self, seconds: float | None) -> str | None:
        return (text := iso(seconds)) and text.replace("+00:00", self.utc)

    def refusal(self, status: int, message: str) -> Json:
        if self is V2:
            return Json({"detail": message}, status)
        status = 400 if status == 422 else status
        problem = {"title": HTTPStatus(status).phrase, "status": status, "type": "about:blank"}
        return Json(problem | {"detail": message}, status, media_type="application/problem+json")

    def explain(self, error: Exception, status: int, message: str) -> Json:
        """Airflow 3 keeps 422 for a request of the wrong form."""
        if self is V2 and isinstance(error, RequestValidationError):
            shown = "type", "loc", "msg"  # Not the input, which may be a secret.
            return Json({"detail": [{n: each[n] for n in shown} for each in error.errors()]}, 422)
        is_ours = status == 422 and not isinstance(error, HTTPException)
        return self.refusal(400 if is_ours else status, message)


V1 = Version(
    "/api/v1", "2.11.2", "/health", 100, "+00:00", {"asset_triggered": "dataset_triggered"}
)
V2 = Version(
    "/api/v2", "3.3.2", "/monitor/health", 50, "Z", {"dataset_triggered": "asset_triggered"}
)
# The official clients send no credentials to these.
OPEN_PATHS = TOKEN_PATH, *(v.prefix + path for v in (V1, V2) for path in (v.health, "/version"))


def version_at(path: str) -> Version | None:
    if path == TOKEN_PATH:
        return V2
    return next((each for each in (V1, V2) if path.startswith(f"{each.prefix}/")), None)
