"""The daemon's config, and where it and the state folder are."""
