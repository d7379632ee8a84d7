# The test set of Tamura et al.
newstest2014: {corpus: newstest2014, langs: en-de}
