"""What transport is used for: clustering, documents, colours, permutations, and losses for PyTorch."""
