"""Use cases: submitting, running and looking up jobs. Commands, routes and workers call these."""
