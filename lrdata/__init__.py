"""Faces in, shards out."""

import lazy_loader

__version__ = "0.3.0"
# The names in __init__.pyi are imported on first use, so that `--help` waits for neither Numba nor torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
