"""Runs a command, and turns its result or its error into messages and an exit code."""

import io
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from mmship.cli import commands
from mmship.cli.parser import build_parser, redact_credentials
from mmship.utils.errors import InputError, MMShipError, StoppedError
from mmship.utils.logging import logger


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = vars(build_parser().parse_args(arguments))
    run_command, as_json = commands.HANDLERS[options.pop("command")], options.pop("json", False)
    _hide_known_warnings()
    try:
        with _redirect_output_to_stderr():
            result = run_command(**options)
    except (KeyboardInterrupt, StoppedError):
        print("mmship: interrupted", file=sys.stderr)
        return commands.INTERRUPTED_EXIT_CODE
    except (MMShipError, OSError) as error:
        print(f"mmship: {redact_credentials(str(error), arguments)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1

    for message in result.errors:
        print(f"mmship: {redact_credentials(message, arguments)}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For unencodable file names.
    if as_json:
        print(json.dumps(result.content | ({"out": str(result.out)} if result.out else {})))
    else:
        for line in filter(None, [result.text, result.out and f"Output: {result.out}"]):
            print(line)
    return result.exit_code


@contextmanager
def _redirect_output_to_stderr() -> Iterator[None]:
    """Send logs and library output to stderr, so that stdout contains only the result."""
    handler = logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if commands.is_main_rank() else logging.WARNING)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)


def _hide_known_warnings() -> None:
    """Hide the warnings that MMDetection triggers at every start and that users cannot fix."""
    module_pattern = r"(.*[/\\])?mm(cv|det|engine)\b"
    for category in (SyntaxWarning, FutureWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category, module=module_pattern)
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
    warnings.filterwarnings(
        "ignore", "Multi-processing start|Setting .*_THREADS", module=module_pattern
    )
    warnings.filterwarnings("ignore", "Grad strides do not match")  # Only in size-1 dimensions.
