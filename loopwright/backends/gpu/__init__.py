"""OpenCL and CUDA, from one mapping of loops to blocks and threads."""
