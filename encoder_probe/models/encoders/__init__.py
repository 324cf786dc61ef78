"""One interface over every model library. `registry` imports none of them, nor torch, until it loads."""
