from .geometry import Geometry as Geometry
from .matrix.simplex import network_simplex as network_simplex
from .sinkhorn.sweeps import Sweeper as Sweeper
