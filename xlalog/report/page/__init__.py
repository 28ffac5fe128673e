"""The HTML report's templates, styles and script, and the geometry of its figures."""
