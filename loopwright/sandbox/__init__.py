"""Running a program under limits."""

from loopwright.sandbox.bubblewrap import Bubblewrap
from loopwright.sandbox.choice import choose
from loopwright.sandbox.confined import Sandbox
from loopwright.sandbox.conversation import Conversation, Ended
from loopwright.sandbox.grants import Grants, toolchain_grants
from loopwright.sandbox.landlock import Landlock
from loopwright.sandbox.outcome import Caps, Limits, Outcome
from loopwright.sandbox.runner import Runner, remove_folder

__all__ = [
    "Bubblewrap",
    "Caps",
    "Conversation",
    "Ended",
    "Grants",
    "Landlock",
    "Limits",
    "Outcome",
    "Runner",
    "Sandbox",
    "choose",
    "remove_folder",
    "toolchain_grants",
]
