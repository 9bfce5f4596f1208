"""The web page and the HTTP API, as one ASGI application. They need the `web` extra."""

from asyncflow.core.errors import needing_extra

with needing_extra("web"):
    from asyncflow.web.app import create_app

__all__ = ["create_app"]
