"""Monte Carlo comparisons of methods, and example data."""
