"""One file a revision. A new one is also added to `REVISIONS`."""
