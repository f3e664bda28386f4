"""Is there room on the disk for a long job?"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from minitransformer.system.errors import UserError


def require_room(needs: Mapping[Path, int]) -> None:
    """`needs` gives the bytes to be written into each folder. Those that share a disk are added up."""
    disks: dict[int, list[Path]] = {}
    for folder in needs:
        disks.setdefault(_existing(folder).stat().st_dev, []).append(folder)
    for folders in disks.values():
        needed, free = sum(needs[folder] for folder in folders), shutil.disk_usage(_existing(folders[0])).free
        if needed > free:
            names = " and ".join(str(folder) for folder in folders if needs[folder])
            raise UserError(
                f"{needed / 1e9:,.2f} GB must be written to {names}, "
                f"and that disk has {free / 1e9:,.2f} GB free: make room, or choose another disk with --out, "
                "and with MINITRANSFORMER_CACHE for any downloads"
            )


def _existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
