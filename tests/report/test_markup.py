import html

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hsbench.report.markup import latex_text, markdown_text


@settings(max_examples=300)
@given(st.text("a1_*`[]()<>|&#~$!\\=+-.: ", min_size=1).map(str.strip).filter(bool))
@example("[a](b)")
@example("[a]: b")
@example("12. a")
@example("1.")
@example("_a_ a_b_c &amp;")
def test_any_text_stays_text_in_markdown(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    shown = html.escape(text, quote=False)
    assert f"<td>{shown}</td>" in parser.render(f"| h |\n| - |\n| {markdown_text(text)} |")
    assert parser.render(f"- {markdown_text(text)}") == f"<ul>\n<li>{shown}</li>\n</ul>\n"


def test_ordinary_names_stay_readable_in_markdown():
    assert markdown_text("mst_plus_plus[depth=2] 1.5") == "mst_plus_plus[depth=2] 1.5"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a_b & 5% #1 $x$", r"a\_b \& 5\% \#1 \$x\$"),
        ("<a|b>", r"\textless{}a\textbar{}b\textgreater{}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]\n--out", "{[}1{]} -{}-out"),
        ("1 ± 2", r"1 $\pm$ 2"),
    ],
)
def test_text_stays_text_in_latex(text, wanted):
    assert latex_text(text) == wanted
