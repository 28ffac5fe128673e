"""All that the commands can do. This is where capture, reading, analysis and rendering meet.

`import xlalog` offers the public names, each from a module here.
"""
