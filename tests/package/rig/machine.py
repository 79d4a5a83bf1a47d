"""Debian 12 with systemd and its own Linux 6.1, in QEMU, as the server of a test network.

    client - router - eth0, virtio-net     the limiter's interface
                    - eth1, virtio-net     SSH, which no rule can then disturb

The router finishes the checksums that the guest leaves to its card, and the client checks them.
"""

import shutil
import subprocess

from lab.network import ADDRESS_FAMILIES, SERVER_LINK, Network, link_address
from lab.waiting import wait_until

from .root import Root

PACKAGES = ["curl", "dbus", "ethtool", "iproute2", "kmod", "linux-image-cloud-amd64", "nginx",
            "openssh-server", "procps", "systemd-sysv", "udev"]
CONTROL_LINK = 9
BOOT_SECONDS = 300


def _network_file(device, link):
    text = f"[Match]\nName={device}\n[Network]\nIPv6AcceptRA=no\n"
    text += "IPv6DuplicateAddressDetection=0\n"
    for family, length in ((4, 24), (6, 64)):
        text += f"Address={link_address(family, link, 1)}/{length}\n"
        text += f"Gateway={link_address(family, link, 2)}\n" if link == SERVER_LINK else ""
    return text


def _make_disk(folder, deb, files):
    root = Root(folder / "root", PACKAGES)
    shutil.copy(deb, root.path("/root/xdp429.deb"))
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"],
                   check=True)
    root.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text())
    root.write("/etc/systemd/network/eth0.network", _network_file("eth0", SERVER_LINK))
    root.write("/etc/systemd/network/eth1.network", _network_file("eth1", CONTROL_LINK))
    for name, content in files.items():
        root.write(name, "").write_bytes(content)
    # The guest has no way out, so it gets the package's dependencies beforehand.
    root.run("""apt-get -qq update
                apt-get -qq install --download-only /root/xdp429.deb
                systemctl enable systemd-networkd
                rm /usr/sbin/policy-rc.d""")
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root.path(name), folder)
    subprocess.run(["mkfs.ext4", "-q", "-d", root.folder, folder / "disk", "2G"], check=True)
    root.close()


class Machine(Network):
    """The package waits at /root/xdp429.deb. `files` adds others, as {path: bytes}."""

    def __init__(self, folder, deb, files):
        _make_disk(folder, deb, files)
        super().__init__(router=True)
        self._folder = folder
        self.router.ip("link delete eth0")
        for tap, link in (("eth0", SERVER_LINK), ("control", CONTROL_LINK)):
            self.router.ip(f"tuntap add {tap} mode tap", f"link set {tap} up",
                           f"address add {link_address(4, link, 2)}/24 dev {tap}",
                           f"address add {link_address(6, link, 2)}/64 dev {tap} nodad")
        self.router.run("ethtool", "--offload", "eth1", "tx", "off")
        self.client.run("ethtool", "--offload", "eth0", "rx", "off")
        self._start()

    def _start(self):
        folder = self._folder
        cards = [word for tap in ("eth0", "control") for word in (
            "-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no",
            "-device", f"virtio-net-pci,netdev={tap},romfile=")]
        self.router.spawn(
            "qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-nodefaults",
            "-display", "none", "-serial", f"file:{folder}/console", "-device", "virtio-rng-pci",
            "-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe", *cards,
            "-kernel", folder / "vmlinuz", "-initrd", folder / "initrd.img", "-append",
            "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off cryptomgr.notests",
            stdin=subprocess.DEVNULL)
        self._wait_for_boot()

    def _wait_for_boot(self, other_than=""):
        wait_until(lambda: self._boot_id() not in ("", other_than), "the guest", BOOT_SECONDS)
        self.run("systemctl is-system-running --wait")

    def _boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False).stdout

    def use_family(self, family):
        self.family, self.socket_family = family, ADDRESS_FAMILIES[family]
        self.server_address = link_address(family, SERVER_LINK, 1)

    def reboot(self):
        before = self._boot_id()
        self.run("systemctl reboot", check=False)
        self._wait_for_boot(other_than=before)

    def run(self, script, check=True, input=""):
        """As root, over one SSH connection that ends by itself when the guest does."""
        options = ["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null",
                   "LogLevel=error", "ConnectTimeout=20", "ServerAliveInterval=10",
                   "ControlMaster=auto", "ControlPersist=60", f"ControlPath={self._folder}/ssh"]
        return self.router.run("ssh", "-F", "none", "-i", self._folder / "key",
                               *(f"-o{option}" for option in options),
                               f"root@{link_address(4, CONTROL_LINK, 1)}", f"set -e; {script}",
                               check=check, input=input, timeout=BOOT_SECONDS)

    def output(self, script):
        return self.run(script).stdout.strip()
