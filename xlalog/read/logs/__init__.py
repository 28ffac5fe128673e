"""One reader per kind of record in a log. `xlalog.read.scan` lists them."""
