"""What a batch job runs: the user's dask-jobqueue settings, with TLS and a log that we can read."""

import os
import shlex
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
import dask_jobqueue
from distributed import Security

from pipeline.cluster.compute import QUEUES
from stores.errors import LongactError, SettingsError, first_line

LOG_LINES_SHOWN = 15


class JobScripts:
    """Starts a scheduler, and makes jobs that join it. Both share a folder, private to the user."""

    def __init__(self, queue: str, stack: ExitStack) -> None:
        self._section = f"jobqueue.{queue}"
        required = ["cores", "memory", *["disk"] * (queue == "htcondor")]
        if missing := [name for name in required if self._setting(name) is None]:
            raise SettingsError(
                f"set {' and '.join(missing)} under {self._section} in dask's configuration"
            )
        self.folder = self._private_folder(stack)
        self._processes = self._setting("processes") or 1
        self._options = {
            "processes": self._processes,
            "python": self._setting("python") or shlex.quote(sys.executable),
            "worker_command": "longact._worker",
            "log_directory": (logs := self._path("log-directory")) and str(logs),
        }
        security = self._write_keys()
        try:
            if not 1 <= self._processes <= self._setting("cores"):
                raise ValueError("processes must be from 1 to the number of cores")
            cluster = getattr(dask_jobqueue, QUEUES[queue])(
                security=security,
                scheduler_options={
                    "dashboard": False,
                    "dashboard_address": "127.0.0.1:0",
                    **(self._setting("scheduler-options") or {}),
                },
                silence_logs="critical",
                **self._options,
            )
        except (TypeError, ValueError) as error:
            raise SettingsError(f"{self._section} in dask's configuration: {error}") from error
        except RuntimeError as error:
            raise LongactError(f"the cluster did not start ({first_line(error)})") from error
        self.cluster = stack.enter_context(cluster)

    def job(self, name: str) -> Any:
        """A dask-jobqueue job, not yet submitted. Its workers' names start with `name`."""
        key, certificate = (shlex.quote(str(self.folder / file)) for file in ("key", "certificate"))
        arguments = [
            # dask-jobqueue leaves this out for any worker command but dask's own.
            f"--nworkers {self._processes}",
            # dask would pause a worker near the limit, for ever. The queue has its own limit.
            "--memory-limit 0",
            "--dashboard-address 127.0.0.1:0",
            *(["--interface", interface] if (interface := self._setting("interface")) else []),
            f"--protocol tls --tls-key {key} --tls-cert {certificate} --tls-ca-file {certificate}",
            "--preload longact_runtime.tls",
            *(self._setting("worker-extra-args") or []),
        ]
        prologue = self._setting("job-script-prologue") or self._setting("env-extra") or []
        if "csh" not in self._setting("shebang"):
            # The prologue and the worker run in a subshell, whose output and end are recorded.
            log, ended = (shlex.quote(str(self.folder / f"{name}.{x}")) for x in ("log", "ended"))
            prologue = ["{ ( :", *prologue]
            arguments.append(f'); echo "exit status $?"; }} 2>&1 | tee {log} >&2; : >{ended}')
        scheduler = self.cluster.scheduler
        return self.cluster.job_cls(
            scheduler.contact_address or scheduler.address,
            name=name,
            interface="",  # it would go after the last of the arguments
            job_script_prologue=prologue,
            worker_extra_args=arguments,
            **self._options,
        )

    def ended(self) -> set[str]:
        """The names of the jobs whose scripts have run to their end."""
        return {file.stem for file in self.folder.glob("*.ended")}

    def log_tail(self, name: str) -> list[str]:
        log = self.folder / f"{name}.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        return lines[-LOG_LINES_SHOWN:]

    def _setting(self, name: str) -> Any:
        return dask.config.get(f"{self._section}.{name}", None)

    def _path(self, name: str) -> Path | None:
        """An absolute path, because a job may start in any folder."""
        text = self._setting(name)
        return Path(os.path.expandvars(text)).expanduser().absolute() if text else None

    def _private_folder(self, stack: ExitStack) -> Path:
        shared = self._path("shared-temp-directory") or Path.cwd()
        try:
            # A job that is being cancelled may still write there.
            folder = tempfile.TemporaryDirectory(
                prefix=".longact-", dir=shared, ignore_cleanup_errors=True
            )
        except OSError as error:
            raise SettingsError(
                f"{shared}: cannot hold the jobs' keys ({error.strerror}); "
                f"set shared-temp-directory under {self._section} in dask's configuration"
            ) from error
        return Path(stack.enter_context(folder))

    def _write_keys(self) -> Security:
        made = Security.temporary().get_tls_config_for_role("worker")
        key, certificate = self.folder / "key", self.folder / "certificate"
        key.touch(0o600)
        key.write_text(made["key"])
        certificate.write_text(made["cert"])
        files = {
            f"tls_{role}_{kind}": str(file)
            for role in ("client", "scheduler", "worker")
            for kind, file in (("key", key), ("cert", certificate))
        }
        return Security(require_encryption=True, tls_ca_file=str(certificate), **files)
