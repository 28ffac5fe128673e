"""Code that runs inside the job.

The job's interpreter need not have xlalog, so this package uses only the standard library and
relative imports, and runs on Python 3.8.
"""
