"""The ``lgp-robust`` command."""

import sys
import traceback
from collections.abc import Sequence

from lgp_robust.cli.commands import dispatch
from lgp_robust.errors import LgpRobustError

# Status 1 is kept for a verdict on the model, so that no crash can be read as one.
_FAILED = 2


def main(args: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        dispatch(sys.argv[1:] if args is None else args)
    except LgpRobustError as error:
        print(f"error: {error}", file=sys.stderr)
    except SystemExit as stop:
        # argparse leaves this way after --help, and Lightning after Ctrl-C or SIGTERM.
        if type(stop) is SystemExit and not stop.code:
            return 0
        print("error: stopped before the run finished", file=sys.stderr)
    except KeyboardInterrupt:
        print("error: stopped before the run finished", file=sys.stderr)
    except Exception:  # noqa: BLE001 - a fault in the program or the model, for which the traceback is the report
        traceback.print_exc()
    else:
        return 0
    return _FAILED
