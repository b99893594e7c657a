"""``python -m lgp_robust`` is ``lgp-robust``, for environments whose scripts are not on the path."""

import sys

from lgp_robust.cli import main

if __name__ == "__main__":
    sys.exit(main())
