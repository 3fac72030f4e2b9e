"""The fast path of a CUDA card, whose parts are checked against the plain path."""
