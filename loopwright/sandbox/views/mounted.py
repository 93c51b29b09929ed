"""A view that is a mount namespace: every path stays as it is, and overlays take the writes."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from loopwright.errors import Unavailable
from loopwright.sandbox.child import Launch
from loopwright.sandbox.scratch import remove_folder
from loopwright.sandbox.views.copying import (
    Allowance,
    Listing,
    copy_entries,
    list_folders,
    outermost,
    unless_replaced,
)
from loopwright.sandbox.views.keeper import Keeper
from loopwright.sandbox.views.keeper_process import mount_table
from loopwright.sandbox.views.view import SHARED_MEMORY, Scope, T, View, temporary_folders

# These stay read-only. An overlay would also cut programs off from the servers whose sockets are in them.
_SYSTEM_NAMES = "bin boot dev etc lib lib32 lib64 proc run sbin sys usr var"
SYSTEM_FOLDERS = frozenset({Path("/"), *(Path("/", name) for name in _SYSTEM_NAMES.split())})
# A network's file system may hang whoever looks at it, so it gets an overlay only if the project leads there.
_LOCAL_TYPES = ("ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs")
_OF_A_TEMPORARY_FOLDER = Allowance(entries=0, file_bytes=16 << 20, data_bytes=0)  # none of its subfolders


class MountedView(View):
    """All is read-only, except for overlays on the project, the home and the folders around them.

    A folder of the project that cannot have an overlay, as when other mounts are inside it, is copied, and
    the copy is mounted in its place. So is the top level of a temporary folder.
    """

    # An overlay gives the second error where it would have to copy a folder that has no owner in the view.
    refusals = (b"Read-only file system", b"Value too large for defined data type")

    def __init__(
        self, scope: Scope, scratch: Path, keeper: Keeper, cleanup: contextlib.ExitStack, listing: Listing
    ) -> None:
        super().__init__(scope, scratch, keeper, cleanup)
        self._copied: dict[Path, str] = {}  # for a real folder, where in the state its copy is
        self._spare: tuple[Keeper, Path] | None = None
        self._mounts = {Path(point): about for point, about in mount_table().items()}
        wanted = self._wanted()
        for number, folder in enumerate(outermost(wanted.values()) if _takes_layers(self._state) else ()):
            self._stores[folder] = f"layer{number}"
            self._make_layer(folder, [path for path in wanted if path.is_relative_to(folder)], listing)
            if not self._overlay(keeper, self._state, folder):
                remove_folder(self._state / self._stores.pop(folder))
        for folder in outermost(scope.project):
            if not any(map(folder.is_relative_to, self._stores)):
                self._all_writable &= self._make_copy(folder, listing, scope.allowance)
                self._stores[folder] = self._copied[folder]
        temporary = [
            folder
            for folder in {*scope.writable()} - {*scope.really_written()}
            if not any(map(folder.is_relative_to, self._stores))
        ]
        top_levels = list_folders(temporary, _OF_A_TEMPORARY_FOLDER.entries, {scratch, *scope.shared})
        for folder in outermost(temporary):
            self._make_copy(folder, top_levels, _OF_A_TEMPORARY_FOLDER)
        self._mount_the_rest(keeper, self._state)
        self._redirect_unless_within([*self._stores, *scope.writable()])

    @property
    def isolation(self) -> str:
        return (
            "a mount namespace with overlays" if self._stores.keys() - self._copied else "a mount namespace"
        )

    def spawn(
        self, start: Callable[[Launch], T], argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> T:
        environment = {**os.environ, **self._environment, **env, **self._keeper.mark}
        return start(Launch([*self._keeper.entry(cwd), *argv], self.scratch, environment))

    def set_aside(self) -> None:
        """The spare is a second namespace, over a copy of what has been written so far."""
        if self._spare:
            self._spare[0].close()
            remove_folder(self._spare[1])
        state = Path(tempfile.mkdtemp(dir=self.scratch))
        self._copy_state(state)
        keeper = Keeper(self.scratch, self.scope.really_written())
        self._cleanup.callback(keeper.close)
        self._spare = keeper, state
        for folder in self._stores:
            if folder not in self._copied:
                _require(self._overlay(keeper, state, folder) or not folder.is_dir(), folder)
        self._mount_the_rest(keeper, state)

    def swap(self) -> None:
        assert self._spare
        (self._keeper, self._state), self._spare = self._spare, (self._keeper, self._state)

    def _wanted(self) -> dict[Path, Path]:
        """Each folder that should be writable, with the widest folder around it that can have an overlay."""
        scope = self.scope
        others = [*temporary_folders(), Path(os.path.realpath(os.environ.get("HOME", "/")))]
        if scope.project:  # a program may have any path built in
            others += (path for path in Path("/").iterdir() if path not in self._mounts)
            others += (
                point
                for point, (kind, options) in self._mounts.items()
                if kind in _LOCAL_TYPES and "rw" in options and Path(*point.parts[:2]) not in SYSTEM_FOLDERS
            )
        wanted = {}
        for path in (scope.cwd, *scope.project, *scope.nearby, *others):
            is_folder = os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112 (Path.is_dir can raise)
            around = [path] if is_folder and self._can_overlay(path) else []
            while around and around[-1] not in self._mounts and self._can_overlay(around[-1].parent):
                around.append(around[-1].parent)
            if around:
                wanted[path] = around[-1]
        return wanted

    def _can_overlay(self, folder: Path) -> bool:
        """An overlay would hide the mounts inside its folder."""
        return folder not in SYSTEM_FOLDERS and not any(folder in point.parents for point in self._mounts)

    def _make_layer(self, folder: Path, wanted: Sequence[Path], listing: Listing) -> None:
        """A user namespace's overlay cannot change files of another owner or group, so those are copied."""
        layer = self._state / self._stores[folder]
        layer.mkdir()
        with unless_replaced():  # then it gets no overlay
            layer.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        if not self._keeper.has_user_namespace:
            return
        for path in wanted:
            (layer / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        foreign = [
            (path, about)
            for path, about in listing.entries
            if (about.st_uid, about.st_gid) != (os.geteuid(), os.getegid())
            or (stat.S_ISDIR(about.st_mode) and not about.st_mode & stat.S_IWUSR)
            if path.is_relative_to(folder)
        ]
        if copy_entries(foreign, lambda path: layer / path.relative_to(folder), self.scope.allowance):
            self._all_writable = False

    def _overlay(self, keeper: Keeper, state: Path, folder: Path) -> bool:
        layer, work = state / self._stores[folder], Path(tempfile.mkdtemp(dir=self.scratch))
        return keeper.mount(
            "overlay", folder, layer.relative_to(self.scratch), work.relative_to(self.scratch)
        )

    def _make_copy(self, folder: Path, listing: Listing, allowance: Allowance) -> bool:
        """Returns whether all was copied. What is left out becomes a link into a read-only mount."""
        self._copied[folder] = f"copy{len(self._copied)}"
        copy, original = self._state / self._copied[folder], self._original(folder)
        original.mkdir()
        entries = [entry for entry in listing.entries if entry[0].is_relative_to(folder)]
        left = copy_entries(entries, lambda path: copy / path.relative_to(folder), allowance)
        left += (path for path in listing.unread if path.is_relative_to(folder))
        for path in left:
            (copy / path.relative_to(folder)).symlink_to(original / path.relative_to(folder))
        for path in (self.scratch, *self.scope.shared):
            if path.is_relative_to(folder) and path.is_dir():
                (copy / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        return not left

    def _original(self, folder: Path) -> Path:
        return self.scratch / f"original-of-{self._copied[folder]}"

    def _mount_the_rest(self, keeper: Keeper, state: Path) -> None:
        """Mounts /dev/shm and the copies, and last the shared paths, which other mounts may cover."""
        overlaid = self._stores.keys() - self._copied
        if self.scope.project and not any(path.is_relative_to(SHARED_MEMORY) for path in overlaid):
            keeper.mount("overlay in memory", SHARED_MEMORY, Path(tempfile.mkdtemp(dir=self.scratch)).name)
        for folder, name in self._copied.items():
            _require(keeper.mount("bind", folder, self._original(folder).name), folder)
            _require(keeper.mount("bind", (state / name).relative_to(self.scratch), folder), folder)
        for path in sorted({self.scratch, *self.scope.shared} & {self.scratch, *self.scope.writable()}):
            _require(keeper.mount("bind", path, path), path)


def _takes_layers(folder: Path) -> bool:
    """Without extended attributes an overlay mounts, but cannot replace a folder."""
    try:
        os.setxattr(folder, "user.loopwright", b"")
    except OSError:
        return False
    return True


def _require(mounted: bool, path: Path) -> None:
    if not mounted:
        raise Unavailable(f"{path} cannot be mounted in the private view of the project")
