"""From a kernel to C that runs on MPI's ranks."""
