"""Steps that reorder, cut or join loops."""
