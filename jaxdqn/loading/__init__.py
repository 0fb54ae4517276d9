"""The user's tasks and code: loaded, checked and fingerprinted."""
