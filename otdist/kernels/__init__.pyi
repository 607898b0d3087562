from .gpu.block import DeviceBlock as DeviceBlock
from .gpu.runtime import cupy as cupy
from .gpu.runtime import upload as upload
from .gpu.tables import include as include
