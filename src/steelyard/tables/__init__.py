"""Users' tables, and their columns as codes and numbers."""
