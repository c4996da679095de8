"""Text on its way to the terminal."""


def printable(text: str) -> str:
    """With control characters escaped, so that a name in a file cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
