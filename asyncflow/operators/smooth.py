"""Airflow's joke, which DAGs use as a placeholder."""

from asyncflow.operators.base import BaseAsyncOperator
from asyncflow.runtime.context import Context


class SmoothOperator(BaseAsyncOperator):
    """Logs the address of a song."""

    ui_color = "#e8f7e4"
    yt_link = "https://www.youtube.com/watch?v=4TYv2PhG89A"

    async def aexecute(self, context: Context) -> None:
        self.log.info("Now playing: %s", self.yt_link)
