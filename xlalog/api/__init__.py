"""All that the commands can do. This is where capture, reading, analysis and rendering meet.

`import xlalog` offers the public names, each from a module here.
"""


def __getattr__(name: str) -> object:
    """The public names can be imported from this package too."""
    import xlalog

    if name not in xlalog.__all__:
        raise AttributeError(f"module 'xlalog.api' has no attribute {name!r}")
    return getattr(xlalog, name)
