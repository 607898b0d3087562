from .cluster_table import LABELS as LABELS
