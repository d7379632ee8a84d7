"""An encoder-decoder's vocabularies and datasets."""
