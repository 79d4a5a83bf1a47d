"""What real networks do to a limiter: firewalls, containers, loss and offloads."""

from .network import (CLIENT_LINK, CONTAINER_LINK, SERVER_LINK, enable_forwarding, link_address,
                      route_via)


def deny_by_default(host):
    """A firewall that admits replies, ICMPv6, loopback and published ports, and nothing else."""
    host.nft("""
        table inet firewall {
            chain input {
                type filter hook input priority filter; policy drop;
                ct state established,related accept
                meta l4proto ipv6-icmp accept
                iifname "lo" accept
            }
            chain forward {
                type filter hook forward priority filter; policy drop;
                ct state established,related accept
                ct status dnat accept
            }
        }""")


def publish_container(network, port=80, container_port=8080):
    """Returns a new host behind the server, reached by DNAT as Docker's published ports are."""
    container = network.add_host()
    network.join(CONTAINER_LINK, network.server, "docker0", container, "eth0")
    route_via(container, CONTAINER_LINK, 1)
    enable_forwarding(network.server)
    deny_by_default(network.server)
    ipv4, ipv6 = (link_address(family, CONTAINER_LINK, 2) for family in (4, 6))
    network.server.nft(f"""
        table inet docker {{
            chain prerouting {{
                type nat hook prerouting priority dstnat;
                iifname "eth0" tcp dport {port} dnat ip to {ipv4}:{container_port}
                iifname "eth0" tcp dport {port} dnat ip6 to [{ipv6}]:{container_port}
            }}
        }}""")
    return container


def drop(host, match, hook="prerouting"):
    """Drops the TCP packets that an nftables expression matches, until stop_dropping.

    On the router, that is loss on the wire. On the server, it is loss between the limiter and
    the stack.
    """
    host.nft(f"""
        table inet loss {{
            chain {hook}_loss {{
                type filter hook {hook} priority raw;
                meta l4proto tcp {match} counter drop
            }}
        }}""")


def lose(host, percent, hook="prerouting"):
    drop(host, f"numgen random mod 100 < {percent}", hook)


def dropped(host):
    """How many packets `drop` and `lose` have taken."""
    words = host.nft("list table inet loss").split()
    return sum(int(count) for word, count in zip(words, words[1:]) if word == "packets")


def stop_dropping(host):
    host.nft("delete table inet loss")


def set_offloads(network, enabled):
    """With offloads off, every packet fits the MTU and every checksum is computed and checked."""
    state = "on" if enabled else "off"
    features = [word for name in ("rx", "tx", "tso", "gso", "gro") for word in (name, state)]
    devices = [(network.server, "eth0"), (network.client, "eth0")]
    if network.router:
        devices += [(network.router, "eth0"), (network.router, "eth1")]
    for host, device in devices:
        host.run("ethtool", "--offload", device, *features)


def retransmit_quickly(network):
    """Spares a test with a router most of its waiting for lost packets."""
    for host, link, end in ((network.server, SERVER_LINK, 2), (network.client, CLIENT_LINK, 1)):
        host.ip(f"route replace default via {link_address(network.family, link, end)} rto_min 20ms")


def reorder(router, percent):
    """Sends some of the packets that a router forwards, each way, through a slow lane."""
    for device in ("eth0", "eth1"):
        router.run("tc", "-batch", "-", input=f"""
            qdisc add dev {device} root handle 1: htb default 1
            class add dev {device} parent 1: classid 1:1 htb rate 10gbit quantum 60000
            class add dev {device} parent 1: classid 1:2 htb rate 4mbit burst 1 cburst 1
            """)
    router.nft(f"""
        table inet reorder {{
            chain lanes {{
                type filter hook forward priority filter;
                numgen random mod 100 < {percent} meta priority set 1:2
            }}
        }}""")


def keep_order(host):
    """A veth reorders what two CPUs send at once. With this, one CPU receives it all."""
    host.run("unshare", "--mount", "sh", "-c",
             "mount -t sysfs sysfs /sys && echo 1 >/sys/class/net/eth0/queues/rx-0/rps_cpus")
