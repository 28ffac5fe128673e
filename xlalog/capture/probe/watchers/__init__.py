"""One module or folder for each subject that the probe records. Each names its class `WATCHER`."""
