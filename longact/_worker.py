"""A batch job's dask worker, which must import longact's packages wherever the job starts."""

import runpy

from longact._shadowing import prefer_own_packages

if __name__ == "__main__":
    prefer_own_packages()
    runpy.run_module("distributed.cli.dask_worker", run_name="__main__", alter_sys=True)
