"""Put a user's files in a command's way, and see what becomes of them."""

MINE = b"This is the user's own.\n"


def contents(folder):
    """The bytes of every file below a folder, by its path there."""
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def plant(folder, names):
    """Make each of these files, or add a line to it."""
    for path in (folder / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(MINE)
    return {name: (folder / name).read_bytes() for name in names}


def survive(planted, folder):
    return planted.items() <= contents(folder).items()
