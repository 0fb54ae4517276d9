"""The audit: a task as a sparse model, its optimum under each shaping, and the verdict."""
