"""A DNS server on loopback, which knows only the records that a test gives it."""

import socketserver
import threading
from contextlib import contextmanager
from ipaddress import ip_address

NO_SUCH_NAME = 3


def labels(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


@contextmanager
def resolver(names, addresses):
    """`names` maps addresses to names, and `addresses` names to addresses. Gives its address."""
    records = {labels(ip_address(at).reverse_pointer): labels(name) for at, name in names.items()}
    records |= {labels(name): ip_address(at).packed for name, at in addresses.items()}

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, socket = self.request
            end = query.index(0, 12) + 1
            question, data = query[12 : end + 4], records.get(query[12:end])
            flags = bytes([0x81, 0x80 if data else 0x80 | NO_SUCH_NAME])
            reply = query[:2] + flags + bytes([0, 1, 0, bool(data), 0, 0, 0, 0]) + question
            if data:
                reply += b"\xc0\x0c" + question[-4:] + bytes([0, 0, 0, 60, 0, len(data)]) + data
            socket.sendto(reply, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()
