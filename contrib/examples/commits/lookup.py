"""Find every key of a sorted list, and print the work that it took: lookup.py SIZE."""

import sys


def probes_to_find(key, keys):
    low, high, probes = 0, len(keys), 0
    while low < high:
        middle = (low + high) // 2
        probes += 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return probes


keys = range(int(sys.argv[1]))
print("probes:", sum(probes_to_find(key, keys) for key in keys))
