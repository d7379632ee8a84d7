"""One file a stage: its settings and its wiring. Heavy libraries are imported on use."""
