"""Commands and terminal output. Every command but `serve` and the offline ones is a client."""
