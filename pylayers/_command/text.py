"""Text from files, made fit for a terminal."""


def printable(text: object) -> str:
    """One line, without the control characters that a file may hold."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def show(text: object) -> None:
    print(*map(printable, str(text).split("\n")), sep="\n")
