"""Optimal transport's solvers.

Imports point down this list: `matrix` and `batches`, `sinkhorn`, `plan`, `geometry`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
