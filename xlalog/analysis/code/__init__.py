"""The job's code: which frames are the user's, and the text of their lines."""
