"""Where a worker or a fork server begins, as does a child that `multiprocessing` spawns."""

import json
import sys

if __name__ == "__mp_main__":
    from asyncflow.worker.children import join_worker

    join_worker()
elif __name__ == "__main__":
    from asyncflow.worker.life import Life

    role, *words = sys.argv[1:]
    del sys.argv[1:]
    if role == "server":
        from asyncflow.worker.server import serve_forks

        Life(serve_forks(int(*words)), is_isolated=True).serve()
    elif role == "isolated":
        from asyncflow.worker.preloading import preload_for_one

        preload_for_one(json.loads(words[0]))
        Life([*map(int, words[1:])], is_isolated=True).serve()
    else:
        Life([*map(int, words)], is_isolated=False).serve()
