"""Functions, shared variables and devices. torch is imported when the first of them is made."""
