from .arrays import ZarrSource as ZarrSource
from .row_array import RowArray as RowArray
from .source import DerivedSource as DerivedSource
from .source import MemorySource as MemorySource
from .source import Source as Source
from .source import block_rows as block_rows
