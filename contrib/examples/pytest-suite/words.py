"""A few operations on the words of a text."""


def stem(word):
    return word.lower().rstrip("s")


def count_stems(text):
    counts = {}
    for word in text.split():
        key = stem(word)
        counts[key] = counts.get(key, 0) + 1
    return counts


def longest(text):
    return max(text.split(), key=len)


def wrap(text, width):
    lines = [""]
    for word in text.split():
        if len(lines[-1]) + len(word) > width:
            lines.append("")
        lines[-1] += word + " "
    return lines
