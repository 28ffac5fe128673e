"""The finders behind `redact.Redactor`. Each yields the spans of a text that must not be posted."""
