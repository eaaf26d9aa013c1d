"""The reconciling pass, and the workers that do its waiting."""
