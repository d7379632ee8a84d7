"""The one training loop, and the engines, schedules and checkpoints around it."""
