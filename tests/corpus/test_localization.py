"""XLIFF, PO, and the inline codes of translation memories."""

import pytest

from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import corpus, read

XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="en-US" target-language="fr"><body><group>
  <trans-unit id="1"><source>Hello, <x id="1" equiv-text="{{user}}"/>!</source>
    <target state="final">Bonjour, <x id="1" equiv-text="{{user}}"/> !</target>
    <note>A greeting</note><alt-trans><target>Salut</target></alt-trans></trans-unit>
  <trans-unit id="2"><source>Open<x id="1" ctype="lb"/>it. Then <g id="2">wait</g>.</source>
    <seg-source><mrk mtype="seg" mid="1">Open<x id="1"/>it.</mrk> <mrk mtype="seg" mid="2">Then
<g id="2">wait</g>.</mrk></seg-source>
    <target><mrk mtype="seg" mid="1">Ouvrez.</mrk><mrk mtype="seg" mid="2">Attendez.</mrk></target>
  </trans-unit>
  <trans-unit id="3"><source>Later</source><target state="new">Later</target></trans-unit>
  <trans-unit id="4"><source>Never</source><alt-trans><target>Non</target></alt-trans></trans-unit>
</group><group translate="no">
  <trans-unit id="5"><source>ACME</source><target>ACME</target></trans-unit>
</group></body></file>
<file source-language="en-US" target-language="it"><body>
  <trans-unit id="1"><source>Hello</source><target>Ciao</target></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"
 trgLang="fr-FR"><file id="f">
  <unit id="1"><originalData><data id="d">{{user}}</data></originalData><segment>
    <source>Hello, <ph id="1" dataRef="d"/>!</source>
    <target>Bonjour, <ph id="1" dataRef="d"/> !</target></segment></unit>
  <unit id="2">
    <segment><source>Open<cp hex="000B"/>it.</source><target>Ouvrez.</target></segment>
    <ignorable><source> </source></ignorable>
    <segment><source>Then <pc id="2">wait</pc>.</source><target>Attendez.</target></segment></unit>
  <unit id="3"><segment state="initial">
    <source>Later</source><target>Later</target></segment></unit>
  <unit id="4"><segment><source>Never</source></segment></unit>
</file></xliff>"""
PO = r"""# A comment
msgid ""
msgstr ""
"Language: fr_FR\n"
"Content-Type: text/plain; charset=UTF-8\n"

#: main.c:3
msgctxt "greeting"
msgid "Hello, {{user}}!"
msgstr "Bonjour, "
"{{user}} !"

msgid "Open\nit."
msgstr "Ouvrez."
msgid "Then wait."
msgstr "Attendez."

#, fuzzy
msgid "Later"
msgstr "Tard"

msgid "Never"
msgstr ""

#~ msgid "Gone"
#~ msgstr "Parti"
"""
PAIRS = [
    ("Hello, {{user}}!", "Bonjour, {{user}} !"),
    ("Open it.", "Ouvrez."),
    ("Then wait.", "Attendez."),
]
FILES = {"a.xlf": XLIFF_1, "a.xml": XLIFF_1, "a.xliff": XLIFF_2, "a.po": PO}


@pytest.mark.parametrize("name", FILES)
def test_translated_units_are_read_and_the_rest_counted(save, name):
    path = save(name, "\ufeff" + FILES[name].replace("\n", "\r\n"))
    assert read(path, langs="en-fr") == PAIRS
    assert corpus(path, langs="en-fr").check() == (3, 2)
    assert read(path, langs="fr-en") == [pair[::-1] for pair in PAIRS]
    with pytest.raises(LlmmtError, match=r"no en-de pairs, only .* to fr"):
        read(path, langs="en-de")


@pytest.mark.parametrize(
    ("rule", "forms", "pairs"),
    [
        ("1; plural=0", ["all"], [("files", "all")]),
        ("2; plural=n>1", ["one", "many"], [("file", "one"), ("files", "many")]),
        (
            "3; plural=n==0 ? 0 : n==1 ? 1 : 2",
            ["none", "one", "many"],
            [("file", "one"), ("files", "many")],
        ),
    ],
)
def test_plural_forms_follow_the_catalogue(save, rule, forms, pairs):
    text = f'msgid ""\nmsgstr "Plural-Forms: nplurals={rule};\\n"\n'
    text += 'msgid "file"\nmsgid_plural "files"\n'
    text += "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(forms))
    assert read(save("a.po", text)) == pairs


@pytest.mark.parametrize("line", ["msgstr Salut", 'msgtxt "Salut"', '"Salut'])
def test_a_broken_po_line_is_named(save, line):
    with pytest.raises(LlmmtError, match="line 2: "):
        read(save("a.po", f'msgid "Hi"\n{line}\n'))


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ("Dear <ph>{name}</ph>, you owe <ph>%1$s</ph>.", "Dear {name}, you owe %1$s."),
        ("First<ph/>second<ut>\\line</ut>third", "First second third"),
        ("Press <ph>&lt;img src='a'/&gt;</ph> now<ph x='1'/>.", "Press now."),
        ("<bpt>&lt;b&gt;</bpt>Un<ept>&lt;/b&gt;</ept>do<ph>&lt;i&gt;</ph>ne", "Undone"),
        ("One.<ept>&lt;/p&gt;</ept><bpt>&lt;p&gt;</bpt>Two.", "One. Two."),
        (
            "Elk<ph>&lt;note&gt;<sub>A deer</sub>&lt;/note&gt;</ph>graze<!-- a --> here",
            "Elk graze here",
        ),
    ],
)
def test_a_placeholder_keeps_its_text_or_leaves_a_space(save, segment, text):
    unit = f'<tuv xml:lang="en"><seg>{segment}</seg></tuv><tuv lang="ja"><seg>文</seg></tuv>'
    assert read(save("a.tmx", f"<tmx><body><tu>{unit}</tu></body></tmx>")) == [(text, "文")]


@pytest.mark.parametrize(
    ("declared", "encoding", "option"),
    [("UTF-16", "utf-16", "utf-8"), ("Shift_JIS", "cp932", "utf-8"), ("UTF-16", "cp932", "cp932")],
)
def test_xml_names_its_own_encoding_unless_the_option_does(save, declared, encoding, option):
    unit = '<tuv xml:lang="en"><seg>Sea</seg></tuv><tuv xml:lang="ja"><seg>海</seg></tuv>'
    text = f'<?xml version="1.0" encoding="{declared}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    path = save("a.tmx", f"{text}<tmx><tu>{unit}</tu></tmx>", encoding)
    assert read(path, encoding=option) == [("Sea", "海")]


def test_a_template_s_plural_rule_may_be_left_unfilled(save):
    rule = '"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"\n"Language'
    assert read(save("a.po", PO.replace('"Language', rule)), langs="en-fr") == PAIRS


def test_a_po_file_s_modifier_may_name_its_script(save):
    path = save("a.po", PO.replace("fr_FR", "sr_RS@latin"))
    assert read(path, langs="en-sr_Latn") == PAIRS
    with pytest.raises(LlmmtError, match="no en-sr pairs"):
        read(path, langs="en-sr")


def test_concatenated_catalogues_are_refused(save):
    with pytest.raises(LlmmtError, match="msgid twice"):
        read(save("a.po", PO.replace("fr_FR", "it") + PO), langs="en-fr")


@pytest.mark.parametrize("doctype", ["", '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'])
def test_an_html_entity_is_named(save, doctype):
    with pytest.raises(LlmmtError, match=r"nbsp.*line 2|line 2.*nbsp"):
        read(save("a.tmx", f"{doctype}<tmx>\n<tu><tuv><seg>a&nbsp;b</seg></tuv></tu></tmx>"))
