"""The loop: which stage comes next, who makes it, and where progress is kept."""
