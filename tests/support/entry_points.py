"""Makes a module a plugin without installing a package."""


def declare_plugin(folder, name, module):
    """A process that has `folder` on its PYTHONPATH then loads the module as the plugin `name`."""
    info = folder / f"{module}-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[sweepd]\n{name} = {module}\n")


def link_plugin(folder, name, package):
    """Make a package's folder a plugin. Returns the PYTHONPATH on which a daemon finds it."""
    declare_plugin(folder, name, package.name)
    (folder / package.name).symlink_to(package)
    return str(folder)
