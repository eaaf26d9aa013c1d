"""Pure statistics: summaries, ranking, comparison, change points and searches."""
