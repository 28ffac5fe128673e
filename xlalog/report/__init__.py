"""A Report to terminal text, JSON, Markdown, HTML, CSV or a bundle."""
