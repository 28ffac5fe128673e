"""The release number and the versions of everything xlalog writes.

Raise a format's number only when an older reader would misread it, and keep reading the old one.
A new fact, or a new key with a default, needs no new number.
"""

VERSION = "0.1.0"
CAPTURE_FORMAT = 2
BUNDLE_FORMAT = 2
REPORT_SCHEMA = 1
