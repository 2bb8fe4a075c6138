"""Writes a small database in MaxMind's format, for IPv4."""

from ipaddress import ip_network


def encoded(value):
    if isinstance(value, dict):
        pairs = (encoded(name) + encoded(each) for name, each in value.items())
        return bytes([7 << 5 | len(value)]) + b"".join(pairs)
    if isinstance(value, str):
        return bytes([2 << 5 | len(value)]) + value.encode()
    if isinstance(value, int):
        return bytes([6 << 5 | 4]) + value.to_bytes(4, "big")
    return value


def short(number):
    return bytes([5 << 5 | 2]) + number.to_bytes(2, "big")


def database(records):
    """`records` maps each range to its record."""
    nodes, data = [[None, None]], b""
    for text, record in records.items():
        network, node = ip_network(text), nodes[0]
        *way, last = map(int, f"{int(network.network_address):032b}"[: network.prefixlen])
        for bit in way:
            if node[bit] is None:
                node[bit] = len(nodes)
                nodes.append([None, None])
            node = nodes[node[bit]]
        node[last] = ("data", len(data))
        data += encoded(record)

    def number(pointer):
        if isinstance(pointer, tuple):
            return len(nodes) + 16 + pointer[1]
        return len(nodes) if pointer is None else pointer

    tree = b"".join(number(pointer).to_bytes(3, "big") for node in nodes for pointer in node)
    about = {
        "node_count": len(nodes),
        "record_size": short(24),
        "ip_version": short(4),
        "database_type": "Test",
        "languages": bytes([0, 4]),
        "binary_format_major_version": short(2),
        "binary_format_minor_version": short(0),
        "build_epoch": bytes([1, 2, 1]),
        "description": {"en": "Made up"},
    }
    return tree + bytes(16) + data + b"\xab\xcd\xefMaxMind.com" + encoded(about)
