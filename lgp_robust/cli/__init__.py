"""The ``lgp-robust`` command."""

import atexit
import gc
import io
import sys
import traceback
from collections.abc import Sequence

from lgp_robust.cli.commands import dispatch
from lgp_robust.errors import GateFailedError, LgpRobustError, OutputError, is_out_of_memory

# Status 1 is kept for a verdict on the model, so that no crash can be read as one.
_GATE_FAILED, _FAILED = 1, 2
_LESS_MEMORY = "lower --batch-size (in training, make up for it with --accumulate), or use a smaller --crop or --tile"


def main(args: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Otherwise Python spends a second at exit searching the libraries' objects for cycles.
    atexit.register(gc.freeze)
    try:
        dispatch(sys.argv[1:] if args is None else args)
    except GateFailedError:
        return _GATE_FAILED
    except OutputError as error:
        print(f"error: {error}. Once that is mended, the same command goes on from where it stopped.", file=sys.stderr)
    except LgpRobustError as error:
        print(f"error: {error}", file=sys.stderr)
    except SystemExit as stop:
        # argparse leaves this way after --help, and Lightning after Ctrl-C or SIGTERM.
        if type(stop) is SystemExit and not stop.code:
            return 0
        print("error: stopped before the run finished", file=sys.stderr)
    except KeyboardInterrupt:
        print("error: stopped before the run finished", file=sys.stderr)
    except Exception as error:  # noqa: BLE001 - a fault in the program or the model, for which the traceback is the report
        if is_out_of_memory(error):
            print(f"error: out of memory; {_LESS_MEMORY}", file=sys.stderr)
        else:
            traceback.print_exc()
    else:
        return 0
    return _FAILED
