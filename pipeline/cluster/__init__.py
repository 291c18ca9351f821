"""Running the same work in other processes, through dask."""
