"""The corpus, data sets, fitting and evaluation."""
