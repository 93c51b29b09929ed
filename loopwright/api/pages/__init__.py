"""The web pages: rendered here, from the use cases that the API calls."""
