"""Debian 12 in a folder."""

import hashlib
import os
import pathlib
import shutil
import subprocess

CACHE = pathlib.Path(os.environ.get("XDP429_KERNEL_CACHE", "/var/cache/xdp429-tests"))

# Its own processes and BPF file system, so that nothing in it can reach this machine's limiters.
ENTER = """
mount --bind "$0" "$0"
mount -t proc proc "$0/proc"
mount -t sysfs sysfs "$0/sys"
mount -t bpf bpf "$0/sys/fs/bpf"
mount --rbind /dev "$0/dev"
exec chroot "$0" env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin \\
    DEBIAN_FRONTEND=noninteractive bash -e -c "$1"
"""


def _bootstrap(packages):
    folder = CACHE / f"debian-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    if not folder.exists():
        staging = folder.with_suffix(".new")
        shutil.rmtree(staging, ignore_errors=True)
        CACHE.mkdir(exist_ok=True)
        subprocess.run(["debootstrap", "--variant=minbase", f"--include={','.join(packages)}",
                        "bookworm", staging], check=True)
        staging.rename(folder)
    return folder


class Root:
    """A fresh copy of a minimal system with these packages, which is downloaded once."""

    def __init__(self, folder, packages):
        self.folder = folder
        subprocess.run(["cp", "--archive", _bootstrap(packages), folder], check=True)
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n").chmod(0o755)

    def close(self):
        shutil.rmtree(self.folder)

    def path(self, name):
        return self.folder / name.lstrip("/")

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)
        return self.path(name)

    def command(self, script):
        """What runs the script inside. All that it starts ends with it."""
        return ["unshare", "--mount", "--pid", "--kill-child", "sh", "-e", "-c", ENTER,
                self.folder, script]

    def run(self, script):
        subprocess.run(self.command(script), check=True, stdin=subprocess.DEVNULL)
