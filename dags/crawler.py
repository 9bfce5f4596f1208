"""Crawl a site on loopback: one mapped task for each page, at most eight at a time.

Try --conf '{"pages": 5000}', and --pool site=64.
"""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from asyncflow import DAG, Param, result, setup, task, teardown


class Site(BaseHTTPRequestHandler):
    """Stands in for a real site."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"This is the page {self.path}.".encode())

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


servers: dict[int, Server] = {}


@setup
def start_site() -> int:
    server = Server(("127.0.0.1", 0), Site)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    servers[server.server_port] = server
    return server.server_port


@task
def list_pages(params) -> list[str]:
    return [f"/page/{number}" for number in range(params["pages"])]


@task(pool="site", retries=2, execution_timeout=10, map_index_template="{{ task.op_kwargs.path }}")
async def fetch(port: int, path: str) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        _, _, body = (await reader.read()).partition(b"\r\n\r\n")
        return len(body)
    finally:
        writer.close()


@result
@task
def total(sizes: list[int]) -> int:
    print(f"Fetched {len(sizes)} pages.")
    return sum(sizes)


@teardown
def stop_site(port: int) -> None:
    with servers.pop(port) as server:
        server.shutdown()


with DAG(
    "crawler", params={"pages": Param(20, type="integer", minimum=1)}, pools={"site": 8}
) as dag:
    port = start_site()
    total(fetch.partial(port=port).expand(path=list_pages())) >> stop_site(port)
