"""From C source to the IR: preprocess, parse, locate, lower."""
