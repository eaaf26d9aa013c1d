"""Small pieces of wording that every layer needs."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, length: int) -> str:
    """Cut a text that is too long, so that it has that length with its ellipsis."""
    return text if len(text) <= length else text[: length - 1] + "…"
