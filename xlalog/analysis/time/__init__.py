"""Where the time goes: in a step, in the whole run, and on the device."""
