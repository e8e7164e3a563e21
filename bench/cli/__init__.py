"""The `bench` command. Each module defines one subcommand, and imports its API lazily."""

import io
import logging
import os
import signal
import sys
from typing import Any

import click

from bench.cli.audit import audit_command
from bench.cli.cache import cache_command
from bench.cli.check_model import check_model_command
from bench.cli.detect import detect_command
from bench.cli.discover import discover_command
from bench.cli.evaluate import evaluate_command
from bench.cli.export import export_command
from bench.cli.fetch import fetch_command
from bench.cli.gate import gate_command
from bench.cli.init import init_command
from bench.cli.listing import list_command
from bench.cli.lr_find import lr_find_command
from bench.cli.options import print_error
from bench.cli.predict import predict_command
from bench.cli.profile import profile_command
from bench.cli.report import report_command
from bench.cli.run import run_command
from bench.cli.schema import schema_command
from bench.errors import BadInputError
from bench.runner.errors import RunError


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage())


class _BenchGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Exit status: 0 success, 1 a failure or a breached gate, 2 bad input."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Non-ASCII names must be encodable in a pipe on Windows, and in CI with no locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        logger = logging.getLogger("bench")
        logger.handlers, logger.propagate = [_StderrHandler()], False
        logger.setLevel(logging.DEBUG if os.environ.get("BENCH_DEBUG") else logging.INFO)
        try:
            return super().invoke(ctx)
        except BadInputError as error:
            message, exit_status = str(error), 2
        except RunError as error:
            message, exit_status = str(error), 1
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
            message, exit_status = f"{cause}. Fix this error and rerun the command to resume.", 1
        except KeyboardInterrupt:
            message, exit_status = "Interrupted. Rerun the command to resume.", 128 + signal.SIGINT
        print_error(message)
        sys.exit(exit_status)


@click.group(
    cls=_BenchGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="bench")
def main() -> None:
    """Choose a sound classifier that runs on a phone.

    Try `bench run demo`. BENCH_DATA, BENCH_WEIGHTS and BENCH_CACHE set its directories.
    """


for command in (
    *(
        run_command,
        report_command,
        gate_command,
        init_command,
        audit_command,
        export_command,
        evaluate_command,
        profile_command,
        predict_command,
        detect_command,
    ),
    *(
        discover_command,
        check_model_command,
        lr_find_command,
        list_command,
        schema_command,
        fetch_command,
        cache_command,
    ),
):
    main.add_command(command)
