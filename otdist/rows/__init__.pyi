from .arrays import ZarrSource as ZarrSource
from .row_array import RowArray as RowArray
from .source import DerivedSource as DerivedSource
from .source import Source as Source
