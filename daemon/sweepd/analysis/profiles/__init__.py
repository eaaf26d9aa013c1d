"""Which functions a change of speed comes from."""
