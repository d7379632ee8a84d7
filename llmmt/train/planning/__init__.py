"""Fitting a job to its hardware, and estimating its memory and time."""
