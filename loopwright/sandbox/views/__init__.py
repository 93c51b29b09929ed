"""Private views of the user's files: programs read the real files, and their writes go elsewhere."""
