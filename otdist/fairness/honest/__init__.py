"""Honest samples: the fingerprint that commits to a population, the draw that it fixes, and the check of a file."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
