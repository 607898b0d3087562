from .directions import choose_directions as choose_directions
from .projections import Grid as Grid
from .trees import MAX_TREES as MAX_TREES
from .trees import TreeShape as TreeShape
