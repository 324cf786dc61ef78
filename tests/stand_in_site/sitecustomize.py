"""Python runs this as it starts. stand_in.py puts its folder on the path, so that workers get the device too."""

import sys

if "--multiprocessing-fork" in sys.orig_argv:
    import stand_in  # noqa: F401
