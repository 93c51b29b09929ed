"""The CUDA and OpenCL kernels that users wrote themselves: their specs, their settings, and running them."""
