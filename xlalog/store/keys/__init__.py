"""Where stored data differs from the model's fields. `store.codec` reads each module's `STORED`."""
