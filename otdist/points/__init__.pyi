from .cloud import Cloud as Cloud
from .cloud import positions_by_weight as positions_by_weight
from .cloud import thinned as thinned
from .conversion import as_points as as_points
