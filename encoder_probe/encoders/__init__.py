"""One interface over every model library. Only the backends and `runner` import torch."""
