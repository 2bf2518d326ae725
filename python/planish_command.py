"""Starts a wheel's `planish`, which must stay beside its libraries. Importing the package would take far longer."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(__file__.removesuffix("planish_command.py") + "planish/bin/planish", ["planish", *sys.argv[1:]])
