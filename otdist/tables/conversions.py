"""What the readers do to a file's contents to make a table. The defaults are today's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .names import simplified


@dataclass(frozen=True)
class ColumnConversions:
    composes_accents: bool = True
    reads_times: bool = True
    """Whether durations become seconds, and times of day and dates such as 31/01/2024 stop being words."""
    infers_folder_keys: bool = True
    """If not, the value in a `key=value` folder is a word unless it is a plain integer."""
    nearest_decimals: bool = True
    """Whether a decimal becomes its nearest float, which Arrow's own cast may miss."""


@dataclass(frozen=True, eq=False)
class Conversions:
    columns: ColumnConversions = field(default_factory=ColumnConversions)
    exceptions: Mapping[str, ColumnConversions] = field(default_factory=dict)
    """By simplified name, the columns that are converted in another way than the rest."""
    composes_names: bool = True
    text_has_folder_keys: bool = True
    int96_unit: str = "us"
    """Spark's and Hive's times reach from year 1 to 9999, which nanoseconds do not."""
    finds_delta_tables: bool = True
    """If not, a Delta table's log counts only when the table is named by its own folder."""
    types_quoted_values: bool = True
    drops_totals: bool = True
    resolves_cells: bool = True
    """Whether a workbook's merged cells are filled, and its formulas and errors checked."""
    mismatch_note: str = ""
    """If the table is compared with one that other rules made: the end of a warning wherever the rules matter."""

    def of(self, name: str) -> ColumnConversions:
        return self.exceptions.get(simplified(name), self.columns) if self.exceptions else self.columns


TODAY = Conversions()
