"""Asking a batch system about the user's jobs, which dask-jobqueue never does."""

import os
import pwd
import re
import subprocess
from typing import NamedTuple

TIMEOUT_SECONDS = 20
# For each queue: a command that lists jobs, and what marks one that is listed but will not run.
LISTINGS = {
    "slurm": (
        "squeue --noheader --all --states=all --user={user} --format=%i,%T,%r",
        r",(BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|TIMEOUT),",
    ),
    "pbs": ("qstat -u {user}", r" [CF] +\S+$"),
    "sge": ("qstat -u {user}", r" Eqw "),
    "lsf": ("bjobs -a -w -u {user}", r" (DONE|EXIT) "),
    "htcondor": ("condor_q -nobatch {user}", r":\d\d +[CHX] "),
    "moab": ("showq -u {user}", r" (Completed|Removed) "),
    "oar": ("oarstat -u {user}", r" (Error|Terminated) "),
}


class Listed(NamedTuple):
    line: str
    has_ended: bool


def list_jobs(queue: str) -> dict[str, Listed] | None:
    """The user's jobs by their numbers, or None if the queue gives no answer."""
    command, ended = LISTINGS[queue]
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
        output = subprocess.check_output(
            [word.format(user=user) for word in command.split()],
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT_SECONDS,
            errors="replace",
        )
    except (KeyError, OSError, subprocess.SubprocessError):
        return None
    return {
        number[1]: Listed(" ".join(line.split()), bool(re.search(ended, line.rstrip())))
        for line in output.splitlines()
        if (number := re.match(r"\s*(?:Moab\.)?(\d+)", line))
    }
