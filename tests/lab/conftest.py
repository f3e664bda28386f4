import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from publishing import lab
from publishing.lab_tools import installed_tools


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs Node.js")
    root, requests = tmp_path_factory.mktemp("lab"), []
    installed_tools()  # here a failure is an error
    lab.add_to(root / "site")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/site/lab"  # below the root, as on GitHub Pages
        yield SimpleNamespace(address=address, folder=root / "site" / "lab", requests=requests)
        server.shutdown()


@pytest.fixture
def visit(new_tab, site):
    """Opens a tab. The test fails if one throws, or asks for anything outside the site."""
    from tests.lab.visiting import PATIENCE  # only now, since `make test` has no Playwright

    def visit(name="index.html", **device):
        page = new_tab(
            partial(re.match, f"{site.address}|blob:|data:"), lambda _: False, not device, **device
        )
        page.set_default_timeout(PATIENCE)
        page.goto(name if "://" in name else f"{site.address}/{name}")
        return page

    return visit
