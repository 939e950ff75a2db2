"""A checked result as tables, text and facts."""
