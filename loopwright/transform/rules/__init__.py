"""Rules: steps that edit a function's text, to make it ready for another kind of target."""
