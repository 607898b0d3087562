"""Documents as bags of word vectors, and the distances between them."""
