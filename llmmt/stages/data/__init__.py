"""Stages that prepare corpora: fetching, joining, filtering and packing."""
