"""The model of the LoopLearner paper, which reads a loop's tokens. It needs the `learn` extra."""
