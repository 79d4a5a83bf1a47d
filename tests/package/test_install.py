"""What `make install` and `make deb` deliver, outside the checkout."""

import contextlib
import os
import re
import subprocess

import pytest

from lab.limiter import ROOT, Limiter
from lab.network import Network
from lab.nginx import Nginx


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def make(target, destination):
    output("make", "-C", ROOT, f"-j{os.cpu_count()}", target, "PREFIX=/opt/limiter",
           f"DESTDIR={destination}", umask=0o077)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_make_install_honours_prefix_and_destdir_and_keeps_the_rules(tmp_path):
    stage = tmp_path / "with space"
    make("install", stage)
    prefix, rules = stage / "opt/limiter", stage / "etc/xdp429/xdp429.conf"
    assert {"sbin/xdp429", "share/man/man8/xdp429.8", "share/zsh/site-functions/_xdp429",
            "share/xdp429/recipes/Caddyfile", "lib/sysusers.d/xdp429.conf"} <= files_in(prefix)
    unit = (prefix / "lib/systemd/system/xdp429.service").read_text()
    assert "ExecStart=/opt/limiter/sbin/xdp429 agent" in unit
    assert all(path.stat().st_mode & 0o004 for path in stage.rglob("*"))

    rules.write_text("mine")
    make("install", stage)
    make("uninstall", stage)
    assert files_in(stage) == {"etc/xdp429/xdp429.conf"} and rules.read_text() == "mine"


def test_the_package_is_lintian_clean(deb):
    assert output("lintian", "--allow-root", "--pedantic", "--fail-on", "error,warning,pedantic",
                  deb) == ""


def test_the_versions_agree(deb, unpacked):
    version = output("dpkg-deb", "--field", deb, "Version").strip()
    assert output(unpacked / "usr/sbin/xdp429", "--version").split() == ["xdp429", version]
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version


def test_the_packaged_program_limits(unpacked, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.chdir(folder)
    with (contextlib.closing(Network()) as net,
          contextlib.closing(Limiter(net.server, folder / "limiter")) as limiter):
        Nginx(net.server, folder / "nginx")
        limiter.run("--port 80 --limit 2/h")
        assert net.connect().statuses(3) == [200, 200, 429]


def test_the_rules_file_has_no_rule_until_one_is_uncommented(unpacked, tmp_path):
    program, rules = unpacked / "usr/sbin/xdp429", unpacked / "etc/xdp429/xdp429.conf"
    assert "ok: 0 rules" in output(program, "check", "-c", rules)
    edited = tmp_path / "edited.conf"
    edited.write_text(re.sub(r"^;(?!tls-)", "", rules.read_text(), flags=re.M))
    assert "ok: 5 rules" in output(program, "check", "-c", edited)


@pytest.fixture(scope="module")
def flags(unpacked):
    """Each command's, as the help lists them."""
    program = unpacked / "usr/sbin/xdp429"
    overview = output(program, "--help").partition("Commands:")[2]
    return {command: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", output(program, command, "--help"),
                                    re.M))
            for command in re.findall(r"^  ([\w-]+)", overview, re.M)}


def test_the_man_pages_have_every_command_flag_and_key(unpacked, flags):
    def terms(page):
        shown = subprocess.run(["man", "--warnings=w", "-l", unpacked / "usr/share/man" / page],
                               capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
        assert not shown.stderr and not re.search(r"@\w+@", shown.stdout)
        return set(re.findall(r"^ {7}(?:-\w, )?([\w-]+)", shown.stdout, re.M))

    described = terms("man8/xdp429.8.gz") | {f"--{key}" for key in terms("man5/xdp429.conf.5.gz")}
    assert set(flags).union(*flags.values()) <= described
