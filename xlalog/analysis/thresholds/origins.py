"""The numbers that decide which of the user's lines a finding points at."""

UPLOAD_WITHIN_LINES = 12
"""An upload further above its use than this is probably another function's variable."""
