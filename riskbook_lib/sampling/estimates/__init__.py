"""From a run's samples to estimates, with error bars and checks."""
