# The 13 test sets of Kondo et al., which make 10 en-ja and 8 ja-en columns. The WMT sets that have
# a different text for each direction count as two. `llmmt data list` describes them.
aspec: aspec
jesc: jesc
kftt: kftt
ted2015: ted2015
bsd: bsd
wmt19-robust: wmt19-robust
wmt20-robust1: wmt20-robust1
wmt20-robust2: wmt20-robust2
iwslt21-dev: iwslt21-dev
wmt22: wmt22
