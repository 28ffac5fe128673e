"""Every stored key, by subject. `store.codec` finds the `STORED` list of each module here."""
