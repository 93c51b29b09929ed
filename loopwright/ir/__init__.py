"""The IR: frozen values for a loop nest, its typed code, and the kernel that a port makes of it."""
