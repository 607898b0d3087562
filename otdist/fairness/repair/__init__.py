"""Repair of a table, so that its numbers no longer show a sensitive group."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
