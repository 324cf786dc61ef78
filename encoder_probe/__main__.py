"""`python -m encoder_probe`."""

import sys

from encoder_probe.cli.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
