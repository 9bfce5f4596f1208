"""A worker process: it makes tries for an engine, on this machine or through Dask."""
