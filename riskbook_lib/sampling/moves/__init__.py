"""How chains move, on any risk."""
