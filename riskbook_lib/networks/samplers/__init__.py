"""How a network's weights move. `choice` picks among the samplers."""
