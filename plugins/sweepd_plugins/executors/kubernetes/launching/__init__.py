"""A batch as one Indexed Job, whose pods run the launcher."""
