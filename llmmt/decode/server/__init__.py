"""Translating through an OpenAI-compatible server."""
