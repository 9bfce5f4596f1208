"""LangGraph: async nodes. Configs: memory, sqlite."""

import os
from typing import TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.orders import TIMEOUT, Order, async_real_body
from benchmarks.peers.workloads import HEAD, async_body


class State(TypedDict):
    run_id: str


class RealState(State):
    order: Order


def node(name=None):
    async def no_op(state):
        await async_body(state["run_id"], name or state["name"])

    return no_op


def real_node(name):
    async def real(state):
        return {"order": await async_real_body(state["run_id"], name, state.get("order"))}

    return real


def with_edges(graph, schema=State, make_node=node, **options):
    builder = StateGraph(schema)
    for name, upstreams in graph.items():
        builder.add_node(name, make_node(name), **options)
        builder.add_edge(upstreams if len(upstreams) > 1 else (upstreams or [START])[0], name)
    return builder


def with_send(graph):
    """Its faster way to fan out."""

    async def spread(state):
        return [Send("middle", state | {"name": name}) for name in graph["tail"]]

    builder = StateGraph(State)
    builder.add_node(HEAD, node(HEAD)).add_node("middle", node()).add_node("tail", node("tail"))
    builder.add_edge(START, HEAD).add_edge("middle", "tail")
    return builder.add_conditional_edges(HEAD, spread, ["middle"])


class LangGraph(Adapter):
    packages = ("langgraph", "langgraph-checkpoint-sqlite")

    async def start(self, cases):
        os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
        self.saver, self.options = None, {}
        if self.config == "sqlite":
            saver = AsyncSqliteSaver.from_conn_string("graph.db")
            self.saver = await self.exit_stack.enter_async_context(saver)
            self.options = {"durability": "sync"}

    async def build(self, case):
        graph = case.graph()
        builder = with_send(graph) if case.workload == "fan" else with_edges(graph)
        return self.runner(builder, len(graph))

    async def build_real(self, case):
        builder = with_edges(case.graph(), RealState, real_node, timeout=TIMEOUT)
        return self.runner(builder, case.size)

    def runner(self, builder, tasks):
        app = builder.compile(checkpointer=self.saver)

        async def run(run_id):
            config = {"recursion_limit": tasks + 10, "configurable": {"thread_id": run_id}}
            return (await app.ainvoke({"run_id": run_id}, config, **self.options)).get("order")

        return run


create = LangGraph
