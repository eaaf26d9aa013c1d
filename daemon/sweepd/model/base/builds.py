"""How builds are named."""

WORKTREE = "WORKTREE"
"""The build that is a local `[source]` as it is on disk."""
