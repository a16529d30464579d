"""Runs in a guest, and answers one request with its first line. `http.server` loads too slowly."""

import _socket

listener = _socket.socket()
listener.bind(("", 8000))
listener.listen()
open("listening", "w").close()
client = _socket.socket(fileno=listener._accept()[0])
client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + client.recv(9999).splitlines()[0])
