from .conversion import as_points as as_points
