"""Tables and queries. A query takes a connection, so that the service decides what is atomic."""
