"""The layout of `model_dir/monitor`: numbered runs and windows, with a file for each worker."""

import re

from easyrec_stream import storage

_OWN_FILE = re.compile(r"(run|worker-[0-9]+)\.(h5|json)(\.tmp)?")


def monitor_folder(model_dir: str, name: str) -> str:
    return f"{model_dir.rstrip('/')}/monitor/{name}"


def numbered(folder: str, prefix: str = "", suffix: str = "") -> dict[int, str]:
    """The paths of the entries named <prefix><number><suffix>, in rising order."""
    found = {}
    for name in storage.list_folder(folder) if storage.is_folder(folder) else ():
        number = name.removeprefix(prefix).removesuffix(suffix)
        if number.isdecimal() and name == f"{prefix}{number}{suffix}":
            found[int(number)] = f"{folder.rstrip('/')}/{name}"
    return dict(sorted(found.items()))


def worker_files(folder: str, suffix: str = ".json") -> dict[int, str]:
    return numbered(folder, "worker-", suffix)


def remove_own_files(folder: str) -> None:
    """Prunes a run or a window. The folder stays if a user has put other files in it."""
    try:
        names = storage.list_folder(folder)
    except (FileNotFoundError, NotADirectoryError):
        return  # Another worker has just pruned it, or it is a user's file.
    own = list(filter(_OWN_FILE.fullmatch, names))
    for path in [folder] if own == names else [f"{folder}/{name}" for name in own]:
        storage.remove(path)
