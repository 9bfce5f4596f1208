"""A script: DOT in, positions out. Graphviz cannot be interrupted, so it has its own process."""

import sys

import pygraphviz

if __name__ == "__main__":
    sys.stdout.buffer.write(
        pygraphviz.AGraph(string=sys.stdin.read()).draw(format="json0", prog="dot")
    )
