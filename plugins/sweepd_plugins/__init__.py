"""The built-in plugins. They arrive by entry point and import only `sweepd.plugin`."""
