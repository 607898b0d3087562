"""Test whether a sample could have been drawn at random, and how much a rigged one could hide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
