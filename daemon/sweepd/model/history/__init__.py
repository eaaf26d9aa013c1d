"""A sweep's results over builds."""
