"""The experiments of Yamamoto and Hara (ACML 2024), which `otdist reproduce` runs."""
