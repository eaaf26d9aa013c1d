"""The servers of `[services]`. A server is one start of a service."""
