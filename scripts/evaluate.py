"""The same as `lgp-robust evaluate`."""

import sys

from lgp_robust.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
