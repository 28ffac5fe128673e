"""Why the job died."""
