"""llmmt's version. It is written here so that a checkout knows it without being installed."""

VERSION = "0.3.0"
