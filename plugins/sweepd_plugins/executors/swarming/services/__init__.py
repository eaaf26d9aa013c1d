"""Talking to Swarming, CAS, Pub/Sub and the sources of tokens."""
