"""Running a program under limits."""

from loopwright.sandbox.bubblewrap import Bubblewrap
from loopwright.sandbox.choice import Confinement, choose
from loopwright.sandbox.confined import Sandbox
from loopwright.sandbox.conversation import Conversation, Ended
from loopwright.sandbox.grants import Grants, toolchain_grants
from loopwright.sandbox.landlock import Landlock
from loopwright.sandbox.outcome import Caps, Limits, Outcome
from loopwright.sandbox.private_view import open_view, private_runner
from loopwright.sandbox.runner import Runner
from loopwright.sandbox.scratch import remove_abandoned_folders, remove_folder, scratch_folder
from loopwright.sandbox.views.view import Scope, View

__all__ = [
    "Bubblewrap",
    "Caps",
    "Confinement",
    "Conversation",
    "Ended",
    "Grants",
    "Landlock",
    "Limits",
    "Outcome",
    "Runner",
    "Sandbox",
    "Scope",
    "View",
    "choose",
    "open_view",
    "private_runner",
    "remove_abandoned_folders",
    "remove_folder",
    "scratch_folder",
    "toolchain_grants",
]
