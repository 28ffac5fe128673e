"""Every number that decides a finding, by subject, each with its reason."""
