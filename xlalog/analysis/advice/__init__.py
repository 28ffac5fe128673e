"""What to do about each finding."""
