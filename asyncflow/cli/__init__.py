"""The `asyncflow` command. It has no logic that the Python API lacks."""

from asyncflow.cli.app import main

__all__ = ["main"]
