"""Optimal transport on tables larger than one machine's memory.

The names in `__init__.pyi` are the public interface. Each loads its module on first use, which keeps this import quick.
"""

import lazy_loader

from .build import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
