"""Solving a problem, and checking the weights before anyone sees them."""
