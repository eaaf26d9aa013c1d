"""Answers as text: for a terminal, a pull request or a spreadsheet."""
