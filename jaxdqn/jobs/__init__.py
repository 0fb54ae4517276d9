"""Each command's work, from start to end."""
