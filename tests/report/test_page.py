import base64
import io
from html.parser import HTMLParser

import pytest
from PIL import Image
from report.reports import checked, watched

pytestmark = pytest.mark.parametrize("make", [checked, watched])


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_needs_no_other_file_and_names_stay_text(make, tmp_path):
    name = '</td></title><script>x("ğ")</script>&lt;{{7*7}}'
    make((name, "b\x1b"), model=name).save(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    page = Parsed(html)
    assert "script" not in page.tags and name in page.texts and "b\\x1b" in page.texts
    assert all(link.startswith("data:") for link in page.links) and "url(" not in html
    assert Image.open(io.BytesIO(base64.b64decode(page.links[-1].partition(",")[2]))).width > 1000


def test_the_notebook_view_is_a_fragment_that_styles_nothing_outside_itself(make):
    report = make([f"layer{number}" for number in range(1000)])
    html = report._repr_html_()
    view = Parsed(html)
    assert view.tags[:2] == ["div", "style"] and "body" not in view.tags
    assert view.tags.count("tr") == 1001 and "<details>" in html  # every layer, folded away
    styles = next(text for text in view.texts if "{" in text)
    selectors = [part for rule in styles.split("}")[:-1] for part in rule.partition("{")[0].split(",")]
    assert all(selector.strip().startswith(".denge") for selector in selectors)
    assert report.findings[0].message in "".join(view.texts)
