"""What Chromium makes of a 429."""

import html
import os
import re

import pytest

from lab.certificates import Authority, tls_keys
from lab.nginx import Nginx

# Every name but ours fails to resolve, so the browser calls nobody.
CHROMIUM = ("chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync "
            "--disable-background-networking --disable-component-update --no-proxy-server "
            "--ignore-certificate-errors --virtual-time-budget=10000 --dump-dom").split()

PAGE = """<!DOCTYPE html><pre id=out></pre><script>
async function attempt(url, options) {
  try {
    const reply = await fetch(url, options);
    const body = await reply.json();
    return `${reply.status} ${reply.headers.get("Retry-After") == body.retry_after} ${body.rule}`;
  } catch (error) {
    return "blocked";
  }
}
(async () => {
  const seen = [];
  for (const [url, header] of [["http://example.org/", "X-Anything"],
                               ["https://example.org/", "X-Anything"],
                               ["http://example.org:3000/", "Authorization"]])
    seen.push(await attempt(url),
              await attempt(url, {method: "PUT", credentials: "include",
                                  headers: {[header]: "1"}}));
  seen.push(await attempt("http://example.org:5000/"));
  out.textContent = seen.join(", ");
})();
</script>"""


@pytest.fixture
def browse(net, folder):
    def dump(url):
        return net.client.run(
            *CHROMIUM, *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={folder}/profile",
            f"--host-resolver-rules=MAP example.org {net.server_address}, MAP * ~NOTFOUND", url,
            env=os.environ | {"HOME": str(folder)}).stdout

    return dump


def test_a_script_from_an_allowed_origin_reads_the_429(net, limiter, folder, browse):
    (folder / "index.html").write_text(PAGE)
    Nginx(net.server, folder / "nginx", ports=(8080, 3000), server=f"root {folder};")
    cors = "limit = 0/s\ncors-origins = http://example.org:8080\n"
    limiter.run(rules=f"[rule plain]\nport = 80\ncount = connections\n{cors}"
                      f"[rule tls]\nport = 443\n{cors}{tls_keys(Authority(folder).issue())}"
                      f"[rule kernel]\nport = 3000\n{cors}"
                      "[rule closed]\nport = 5000\ncount = connections\nlimit = 0/s\n")
    seen = re.search(r'<pre id="out">(.*?)</pre>', browse("http://example.org:8080/")).group(1)
    assert seen.split(", ") == [*["429 true plain"] * 2, *["429 true tls"] * 2,
                                *["429 true kernel"] * 2, "blocked"]


def test_a_visitor_reads_a_page_over_tls(limiter, folder, browse):
    limiter.run(rules="[rule web]\nport = 443\nlimit = 0/s\nmessage = Back <soon> & sorry\n" +
                tls_keys(Authority(folder).issue(kind="rsa")))
    assert html.escape("Back <soon> & sorry") in browse("https://example.org/")
