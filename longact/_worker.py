"""A batch job's dask worker, which must import longact's packages wherever the job starts."""

import runpy

from longact._shadowing import prefer_own_packages
from longact_runtime import tls

if __name__ == "__main__":
    prefer_own_packages()
    tls.dask_setup()
    runpy.run_module("distributed.cli.dask_worker", run_name="__main__", alter_sys=True)
