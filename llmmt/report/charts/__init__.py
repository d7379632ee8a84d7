"""The page's charts, as SVG that needs no style sheet."""
