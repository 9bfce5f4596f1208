"""The engine: runs, their bus, the coroutine of each task instance, and slots."""
