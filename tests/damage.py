"""What a crash, a failing disk or a careless copy does to files."""

DAMAGES = ["flipped", "zeroed", "cut short", "emptied", "missing", "swapped"]


def damage(path, other=None, *, how):
    """Damage the file at `path`. To be swapped, it needs an `other`."""
    data = path.read_bytes()
    middle = len(data) // 2
    if how == "missing":
        path.unlink()
    elif how == "swapped":
        path.write_bytes(other.read_bytes())
        other.write_bytes(data)
    elif how == "flipped":
        path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])
    else:
        path.write_bytes({"zeroed": bytes(len(data)), "cut short": data[:middle], "emptied": b""}[how])
