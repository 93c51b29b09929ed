"""The ways in which a setting fails. Each is a result, and the search goes on."""

from typing import Literal, get_args

Kind = Literal["invalid", "compile_error", "launch_failed", "timeout", "crashed", "wrong"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class SettingFailed(Exception):
    def __init__(self, kind: Kind, detail: str) -> None:
        self.kind, self.detail = kind, detail
        super().__init__(detail)
