"""The unroll factors and tile sizes of LoopLearner's space."""

UNROLL_FACTORS, PAPER_TILES = (2, 4, 8), (8, 16, 32)
