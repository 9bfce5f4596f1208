"""Where a try runs: on the loop, in a thread, in a worker process, or in one on a Dask cluster."""
