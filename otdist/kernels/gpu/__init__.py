"""CUDA kernels, and the code that launches them through CuPy. Importing these modules needs neither."""
