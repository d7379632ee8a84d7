"""The command line: each command is a stage, and its options are that stage's settings."""
