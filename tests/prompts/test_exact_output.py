"""The default style, byte for byte."""

from xmlprompt import GeneralPrompt, prompt, render


@prompt
class Inner:
    note: str = "nested"
    sizes: dict[str, int] = {"small": 1, "extra large": 4}


class Priced:
    def to_dict(self):
        return {"amount": 5, "currency": "EUR"}


class Named:
    def __str__(self):
        return "a <b> tag"


@prompt
class Outer:
    task: str = 'Say "1 < 2" & don\'t stop'
    steps: list = ["read", ["skim", "study"], Priced()]
    inner: Inner = Inner()
    label: Named = Named()
    opaque: object = object()
    nothing: str | None = None
    empty: list[str] = []
    yes: bool = True
    no: bool = False
    count: int = 42
    ratio: float = 3.14
    code: str = "if a:\n    b()"
    me: object = None
    _secret: str = "hidden"


OUTER = """\
<prompt>
  <task>Say &quot;1 &lt; 2&quot; &amp; don&apos;t stop</task>
  <steps>
    <entry>read</entry>
    <list>
      <entry>skim</entry>
      <entry>study</entry>
    </list>
    <entry>
      <amount>5</amount>
      <currency>EUR</currency>
    </entry>
  </steps>
  <inner>
    <prompt>
      <note>nested</note>
      <sizes>
        <small>1</small>
        <entry key="extra large">4</entry>
      </sizes>
    </prompt>
  </inner>
  <label>a &lt;b&gt; tag</label>
  <opaque></opaque>
  <nothing></nothing>
  <empty>
  </empty>
  <yes>true</yes>
  <no>false</no>
  <count>42</count>
  <ratio>3.14</ratio>
  <code>if a:
    b()</code>
  <me>
    <self></self>
  </me>
</prompt>"""

GENERAL = """\
<prompt>
  <context>Code review.</context>
  <purpose></purpose>
  <goal></goal>
  <instructions>
    <input>
      <definition></definition>
      <structure></structure>
      <value-meaning></value-meaning>
      <possible-values></possible-values>
      <if-instructions-per-type>
      </if-instructions-per-type>
    </input>
    <output>
      <definition></definition>
      <structure></structure>
      <value-meaning></value-meaning>
      <possible-values></possible-values>
      <if-instructions-per-type>
      </if-instructions-per-type>
      <example-valid-output></example-valid-output>
      <example-invalid-output></example-invalid-output>
    </output>
    <howto>
      <definition></definition>
      <steps>
        <entry>Read.</entry>
        <entry>Advise.</entry>
      </steps>
      <corner-cases>
      </corner-cases>
    </howto>
  </instructions>
  <considerations>
    <entry>Be brief.</entry>
  </considerations>
  <struggles>
    <entry>
      <definition>Long files.</definition>
      <helper>Start with the public names.</helper>
    </entry>
  </struggles>
  <input>x = 1</input>
</prompt>"""


def test_every_kind_of_value():
    p = Outer()
    p.me = p
    assert render(p) == str(p) == p.render() == OUTER


def test_general_template():
    p = GeneralPrompt()
    p.add_context("Code review.").add_howto_steps(["Read.", "Advise."])
    p.add_consideration("Be brief.").add_struggle("Long files.", "Start with the public names.")
    p.set_input("x = 1")
    assert render(p) == str(p) == p.render() == GENERAL
