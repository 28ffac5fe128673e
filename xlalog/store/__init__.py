"""What xlalog writes to disk and must read for ever: the capture folder and the bundle."""
