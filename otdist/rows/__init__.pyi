from .arrays import ZarrSource as ZarrSource
from .source import DerivedSource as DerivedSource
from .source import MemorySource as MemorySource
from .source import Source as Source
