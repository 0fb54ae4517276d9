"""A results folder read back: tables, statistics and policies."""
