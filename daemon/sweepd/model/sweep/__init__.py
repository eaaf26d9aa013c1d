"""The sweep file: its keys, its axes and its cache key."""
