"""The HTTP interface. Routes translate; the service decides."""
