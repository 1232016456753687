"""Argument parsing and exit statuses: 0 on success, 2 for bad input or configuration, 1 otherwise."""

import argparse
import io
import os
import pkgutil
import select
import sys
from collections.abc import Sequence

from whosaid.cli.console import showing_messages
from whosaid.core.code_version import code_version
from whosaid.core.errors import InputError, RunError

COMMANDS = {
    "demo": "run Table 1's methods on real digits with simulated graders",
    "run": "run the pipeline on this machine",
    "check": "read grades or a whole config, and report what is there and what is wrong",
    "consensus": "estimate each item's answer from its grades alone",
    "audit": "measure graders against each other and the ground truth, and test whether a model can replace one",
    "predict": "classify items with a trained model",
    "monitor": "say whether new items have drifted from a model's training data",
    "regrade": "list the items that most need another grade, and who should give it",
    "tune": "search for the best settings on the validation split",
    "normalize": "crop fundus photographs to their disks",
    "simulate": "give a labelled data set simulated graders",
    "datasets": "fetch and prepare a public data set with individual grades",
    "compile": "write the pipeline as a Kubeflow or Vertex AI specification",
    "submit": "start one run on Kubeflow or Vertex AI",
    "schedule": "create, update, list, pause, resume or delete scheduled retraining",
    "train": "train on the workers of TF_CONFIG, and leave the fits for the next run",
    "promote": "make the challenger, or another version, the champion",
    "rollback": "make the previous champion the champion again",
    "clean": "remove old runs and unused cache files from an output folder",
    "ui": "open the runs in the MLflow UI",
}
# A command is the module of its name, or a `Command` in one of these. Either is imported only when it is called.
_SHARED_MODULES = {
    "run": ("run", "demo", "tune", "train"),
    "cluster": ("compile", "submit", "schedule"),
    "champion": ("promote", "rollback"),
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="whosaid", description="Learn classifiers from each annotator's own grades.")
    parser.add_argument("--version", action="version", version=f"whosaid {code_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            shared = (f"{module}:{name.upper()}" for module, names in _SHARED_MODULES.items() if name in names)
            code = pkgutil.resolve_name(f"whosaid.cli.{next(shared, name)}")
            code.add_arguments(command)
            command.set_defaults(execute=code.execute)
    return parser.parse_args(argv)


def _nobody_reads_stdout() -> bool:
    """As after `| head`."""
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR)
    return bool(poll.poll(0))


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show must not end a run
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        with showing_messages():
            arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        if not _nobody_reads_stdout():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return 1
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("error: the memory ran out. Use less data at once, or a larger machine.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
    return 0
