"""What people look at: the terminal, plots, animations and the report."""
