"""Measuring scheduling latency on this machine, beside the same work in bare asyncio."""

from asyncflow.bench.comparing import compare, read_baseline
from asyncflow.bench.experiment import Experiment
from asyncflow.bench.graph import Graph, make_graph
from asyncflow.bench.machine import describe_machine
from asyncflow.bench.measuring import measure
from asyncflow.bench.metg import find_metg
from asyncflow.bench.patterns import PATTERNS, chain, fan, pattern
from asyncflow.bench.plot import to_svg
from asyncflow.bench.rates import offer, takeoff
from asyncflow.bench.recorded import read_graph
from asyncflow.bench.text import changes_to_text, to_text
from asyncflow.bench.work import checked_hops

__all__ = [
    "PATTERNS",
    "Experiment",
    "Graph",
    "chain",
    "changes_to_text",
    "checked_hops",
    "compare",
    "describe_machine",
    "fan",
    "find_metg",
    "make_graph",
    "measure",
    "offer",
    "pattern",
    "read_baseline",
    "read_graph",
    "takeoff",
    "to_svg",
    "to_text",
]
