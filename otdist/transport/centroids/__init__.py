"""Points that each take an equal share of a cloud, as clusters and barycentres need."""
