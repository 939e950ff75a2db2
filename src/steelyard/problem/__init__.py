"""From a sample and its targets to the arrays that the solver takes."""
