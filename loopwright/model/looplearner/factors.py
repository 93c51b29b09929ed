"""The factors and tile sizes of LoopLearner's space."""

UNROLL_FACTORS, JAM_FACTORS, PAPER_TILES = (2, 4, 8), (2, 4), (8, 16, 32)
