"""Converting models: exports for other runtimes, and imports from fairseq."""
