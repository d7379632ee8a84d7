# The public sets. catalogue.py describes the keys. Columns count from 1, and checksums are the
# ones that sacreBLEU records.

jparacrawl:
  title: JParaCrawl v3.0
  licence: NTT's terms (research only, for derived data and models too)
  downloads:
    - url: https://www.kecl.ntt.co.jp/icl/lirg/jparacrawl/release/3.0/bitext/en-ja.tar.gz
  both_ways: true
  texts:
    - {langs: en-ja, lines: 25740835, parts: [[en-ja/en-ja.bicleaner05.txt]], columns: [4, 5]}

# Test sets

aspec:
  title: ASPEC test
  licence: by application to JST, for one fiscal year
  apply_at: https://jipsti.jst.go.jp/aspec/
  both_ways: true
  texts:
    - langs: en-ja
      lines: 1812
      parts: [[ASPEC/ASPEC-JE/test/test.txt]]
      delimiter: " ||| "
      columns: [4, 3]

jesc:
  title: JESC test
  licence: CC BY-SA 4.0
  downloads:
    - url: https://nlp.stanford.edu/projects/jesc/data/split.tar.gz
  both_ways: true
  texts:
    - {langs: en-ja, lines: 2000, parts: [[split/test]], columns: [1, 2]}

kftt: &kftt
  title: KFTT test
  licence: CC BY-SA 3.0
  downloads:
    - url: http://www.phontron.com/kftt/download/kftt-data-1.0.tar.gz
  both_ways: true
  texts:
    - langs: en-ja
      lines: 1160
      parts: [[kftt-data-1.0/data/orig/kyoto-test.en, kftt-data-1.0/data/orig/kyoto-test.ja]]

ted2015:
  title: TED tst2015 (IWSLT 2017)
  licence: CC BY-NC-ND 3.0
  apply_at: https://wit3.fbk.eu/2017-01-c
  both_ways: true
  texts:
    - langs: en-ja
      lines: 1194
      parts:
        - [en-ja/IWSLT17.TED.tst2015.en-ja.en.xml, en-ja/IWSLT17.TED.tst2015.en-ja.ja.xml]

bsd: &bsd
  title: Business Scene Dialogue test
  licence: CC BY-NC-SA 4.0
  downloads:
    - url: https://raw.githubusercontent.com/tsuruoka-lab/BSD/050fd4241da458377c1ce26b2c31b0af0a20e444/test.json
  both_ways: true
  texts:
    - {langs: en-ja, lines: 2120, parts: [[test.json]]}

wmt19-robust:
  title: WMT19 Robustness (MTNT2019)
  licence: Reddit's API terms
  downloads:
    - url: https://pmichel31415.github.io/hosting/MTNT2019.tar.gz
      md5: 78a672e1931f106a8549023c0e8af8f6
  texts:
    - {langs: en-ja, lines: 1392, parts: [[MTNT2019/en-ja.final.tsv]], columns: [3, 4]}
    - {langs: ja-en, lines: 1111, parts: [[MTNT2019/ja-en.final.tsv]], columns: [3, 4]}

wmt20-robust1: &robust
  title: WMT20 Robustness set 1
  licence: &wmt WMT's terms (research, with a citation)
  downloads:
    - url: https://data.statmt.org/wmt20/robustness-task/robustness20-3-sets.zip
      md5: a12ac9ebe89b72195041518dffc4a9d5
  texts:
    - langs: en-ja
      lines: 1100
      parts:
        - - robustness20-3-sets/robustness20-set1-enja.en
          - robustness20-3-sets/robustness20-set1-enja.ja

wmt20-robust2:
  <<: *robust
  title: WMT20 Robustness set 2
  texts:
    - langs: en-ja
      lines: 1376
      parts:
        - - robustness20-3-sets/robustness20-set2-enja.en
          - robustness20-3-sets/robustness20-set2-enja.ja
    - langs: ja-en
      lines: 997
      parts:
        - - robustness20-3-sets/robustness20-set2-jaen.ja
          - robustness20-3-sets/robustness20-set2-jaen.en

iwslt21-dev:
  title: IWSLT21 simultaneous translation dev
  licence: TED's terms (CC BY-NC-ND)
  apply_at: https://drive.google.com/drive/folders/1uSkOT-XqbICMohnvfXdEFffKLdaQX0X7
  texts:
    - {langs: en-ja, lines: 1442}

wmt22:
  title: WMT22 general test
  licence: *wmt
  downloads:
    - url: https://github.com/wmt-conference/wmt22-news-systems/archive/refs/tags/v1.1.tar.gz
      md5: 0840978b9b50b9ac3b2b081e37d620b9
  texts:
    - {langs: en-ja, lines: 2037, parts: [[wmt22-news-systems-1.1/xml/wmttest2022.en-ja.all.xml]]}
    - {langs: ja-en, lines: 2008, parts: [[wmt22-news-systems-1.1/xml/wmttest2022.ja-en.all.xml]]}

wmt23:
  title: WMT23 general test
  licence: *wmt
  downloads:
    - url: https://github.com/wmt-conference/wmt23-news-systems/archive/refs/tags/v.0.1.tar.gz
      md5: 63576405e4ce07130a19ad76ba7eb75b
  texts:
    - &wmt23
      langs: en-ja
      lines: 2074
      parts: [["wmt23-news-systems-v.0.1/xml/wmttest2023.{langs}.all.xml"]]
      columns: [src, refA]
    - {<<: *wmt23, langs: ja-en, lines: 1992}
    - {<<: *wmt23, langs: cs-uk de-en en-cs en-de en-ru en-uk en-zh ru-en uk-en zh-en, lines: null}
    - {<<: *wmt23, langs: en-he he-en, lines: null, columns: [src, refB]}

wmt24:
  title: WMT24 general test
  licence: *wmt
  downloads:
    - url: https://github.com/wmt-conference/wmt24-news-systems/releases/download/v1.1/data_onlyxml.tar.gz
      md5: 299963fcb7b4e86d6d212bf69beb9580
  texts:
    - langs: en-ja cs-uk en-cs en-de en-es en-hi en-is en-ru en-uk en-zh ja-zh
      parts: [["xml/wmttest2024.{langs}.all.xml"]]
      columns: [src, refA]

# Fine-tuning and development sets

kftt-train:
  <<: *kftt
  title: KFTT train
  texts:
    - langs: en-ja
      lines: 440288
      parts: [[kftt-data-1.0/data/orig/kyoto-train.en, kftt-data-1.0/data/orig/kyoto-train.ja]]

kftt-dev:
  <<: *kftt
  title: KFTT dev
  texts:
    - langs: en-ja
      lines: 1166
      parts: [[kftt-data-1.0/data/orig/kyoto-dev.en, kftt-data-1.0/data/orig/kyoto-dev.ja]]

bsd-dev:
  <<: *bsd
  title: Business Scene Dialogue dev
  downloads:
    - url: https://raw.githubusercontent.com/tsuruoka-lab/BSD/050fd4241da458377c1ce26b2c31b0af0a20e444/dev.json
  texts:
    - {langs: en-ja, lines: 2051, parts: [[dev.json]]}

wmt21:
  title: WMT21 news test
  licence: *wmt
  downloads:
    - url: https://data.statmt.org/wmt21/translation-task/test.tgz
      md5: 32e7ab995bc318414375d60f0269af92
  texts:
    - {langs: en-ja, lines: 1000, parts: [[test/newstest2021.en-ja.xml]]}
    - {langs: ja-en, lines: 1005, parts: [[test/newstest2021.ja-en.xml]]}

wmt20:
  title: WMT20 news test
  licence: *wmt
  downloads:
    - url: https://data.statmt.org/wmt20/translation-task/test.tgz
      md5: 3b1f777cfd2fb15ccf66e9bfdb2b1699
  texts:
    - langs: en-ja
      lines: 1000
      parts: [[sgm/newstest2020-enja-src.en.sgm, sgm/newstest2020-enja-ref.ja.sgm]]
    - langs: ja-en
      lines: 993
      parts: [[sgm/newstest2020-jaen-src.ja.sgm, sgm/newstest2020-jaen-ref.en.sgm]]

wmt20-dev:
  title: WMT20 news dev
  licence: *wmt
  downloads:
    - url: https://data.statmt.org/wmt20/translation-task/dev.tgz
      md5: 037f2b37aab74febbb1b2307dc2afb54
  both_ways: true # the archive's ja-en files hold the same pairs
  texts:
    - langs: en-ja
      lines: 1998
      parts: [[dev/newsdev2020-enja-src.en.sgm, dev/newsdev2020-enja-ref.ja.sgm]]

flores-dev: &flores
  title: FLORES-200 dev
  licence: CC BY-SA 4.0
  downloads:
    - url: https://dl.fbaipublicfiles.com/nllb/flores200_dataset.tar.gz
  both_ways: true
  texts:
    - langs: en-ja
      lines: 997
      parts: [[flores200_dataset/dev/eng_Latn.dev, flores200_dataset/dev/jpn_Jpan.dev]]

flores-devtest:
  <<: *flores
  title: FLORES-200 devtest
  texts:
    - langs: en-ja
      lines: 1012
      parts:
        - [flores200_dataset/devtest/eng_Latn.devtest, flores200_dataset/devtest/jpn_Jpan.devtest]

# WMT14 English-German

wmt14-train:
  title: WMT14 En-De train
  licence: *wmt
  downloads:
    - url: https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz
    - url: https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
    - url: https://www.statmt.org/wmt14/training-parallel-nc-v9.tgz
  both_ways: true
  texts:
    - langs: en-de
      parts:
        - [training/europarl-v7.de-en.en, training/europarl-v7.de-en.de]
        - [commoncrawl.de-en.en, commoncrawl.de-en.de]
        - [training/news-commentary-v9.de-en.en, training/news-commentary-v9.de-en.de]

newstest2013:
  title: WMT13 news test
  licence: *wmt
  downloads:
    - url: https://statmt.org/wmt13/test.tgz
      md5: 48eca5d02f637af44e85186847141f67
  both_ways: true
  texts:
    - langs: en-de
      lines: 3000
      parts: [[test/newstest2013-src.en.sgm, test/newstest2013-src.de.sgm]]

newstest2014:
  title: WMT14 news test, unfiltered
  licence: *wmt
  downloads:
    - url: https://statmt.org/wmt14/test-full.tgz
      md5: a8cd784e006feb32ac6f3d9ec7eb389a
  both_ways: true
  texts:
    - langs: en-de
      lines: 3003
      parts: [[test-full/newstest2014-deen-src.en.sgm, test-full/newstest2014-deen-ref.de.sgm]]
