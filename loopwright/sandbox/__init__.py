"""Running a program under limits."""

from loopwright.sandbox.bubblewrap import Bubblewrap, self_test
from loopwright.sandbox.choice import Sandbox, choose
from loopwright.sandbox.conversation import Conversation, Ended
from loopwright.sandbox.outcome import Limits, Outcome
from loopwright.sandbox.runner import Runner

__all__ = [
    "Bubblewrap",
    "Conversation",
    "Ended",
    "Limits",
    "Outcome",
    "Runner",
    "Sandbox",
    "choose",
    "self_test",
]
