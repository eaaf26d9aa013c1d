"""The `pull-requests` trigger: it compares each open request, and tells the forge."""
