"""Commands that write their own sweep."""
