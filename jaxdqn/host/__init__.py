"""The host: it loads tasks, plans and runs studies, and keeps and reads their results."""
