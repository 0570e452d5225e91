"""Reading tables as users keep them, and writing CSV."""
