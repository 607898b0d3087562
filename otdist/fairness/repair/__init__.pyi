from .classifier import most_telling as most_telling
from .domains import Domain as Domain
from .table import TableRepair as TableRepair
from .table import repair_table as repair_table
