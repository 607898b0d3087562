from .cloud import thinned as thinned
from .conversion import as_points as as_points
