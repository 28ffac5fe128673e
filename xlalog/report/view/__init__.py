"""What Markdown and HTML both show: a Report as worded, printable text of bounded size."""
