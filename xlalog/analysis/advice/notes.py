"""What notes say."""

CAPTURE = "To find the line, run the job with `xlalog capture train.py`."
