from .cloud import Cloud as Cloud
from .conversion import as_points as as_points
