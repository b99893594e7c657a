"""The same as `lgp-robust finetune`."""

import sys

from lgp_robust.cli import main

if __name__ == "__main__":
    sys.exit(main(["finetune", *sys.argv[1:]]))
