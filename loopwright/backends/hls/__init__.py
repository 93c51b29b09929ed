"""From a kernel to C for high-level synthesis, with Vitis HLS or Bambu."""
