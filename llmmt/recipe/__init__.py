"""Recipes: several systems, the stages they share, and the table that compares them."""
