"""What the jobs' functions share: their run, the reading of their tables, and the form of their results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
