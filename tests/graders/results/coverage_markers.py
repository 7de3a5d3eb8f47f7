from textwrap import dedent


def list_marked_lines(source):
    """Return the numbers of the lines of `source` that have a `never` comment."""
    lines = dedent(source).lstrip("\n").splitlines()
    return tuple(number for number, line in enumerate(lines, 1) if line.endswith(("# never", "// never")))
