"""The `longact` command. Each command imports what it needs when run, so --help is fast."""

import atexit
import gc
import logging
import os
import sys
from typing import Any

import click

from pipeline.cli import (
    events,
    experiments,
    features,
    manifests,
    predictions,
    projects,
    runs,
    stores,
)
from stores.errors import LongactError, SettingsError


class _Commands(click.Group):
    """Lists commands in the order of use, and shows users' mistakes without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise click.UsageError(str(error)) from error
        except LongactError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Repeat the command to resume.", err=True)
            ctx.exit(130)


def _skip_last_collection() -> None:
    # Training and timm load triton, which would list every uncollected object as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="longact")
def main() -> None:
    """Recognise minutes-long activities and hand-object actions in video.

    \b
    With a sub-folder of videos for each class:
      longact extract videos features.zarr
      longact train videos features.zarr run
      longact evaluate run
    """
    # Collect garbage rarely: scanning torch's long-lived objects costs a third of a second.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    # Use huge pages. With small ones, page faults take a tenth of the time on large tensors.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # NumPy's and SciPy's idle threads sleep after 2**20 cycles, not after a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    log = logging.getLogger("longact")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False


for command in (
    projects.init,
    manifests.manifest,
    features.preview,
    features.extract,
    runs.train,
    runs.evaluate,
    predictions.predict,
    events.annotations,
    events.cut,
    experiments.report,
    experiments.sweep,
    experiments.table,
    runs.submission,
    stores.info,
    stores.verify,
    stores.prune,
    stores.export,
    stores.import_,
    predictions.kinetics,
    projects.list_,
    projects.inputs,
):
    main.add_command(command)
