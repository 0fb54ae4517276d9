"""All that exists only for speed. Each function means what its plain name says."""
