"""Runs in a guest, for test_serve_ports.py. It imports little, since imports are slow there."""

import _thread
import socket

RAW_REPLIES = {
    b"/garbage": b"SSH-2.0-nothing\r\n",
    b"/nothing": b"",
    b"/long-head": b"HTTP/1.1 200 OK\r\n" + b"A: bbbbbbbbbbbbbbbb\r\n" * 2000 + b"\r\n",
    b"/unasked-upgrade": b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n",
    b"/cut": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
    b"/early": b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n",
    b"/unchanged": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
    b"/to-the-end": b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.0 418 Tea\r\nSet-Cookie: a\r\n"
    b"Empty:\r\nSet-Cookie: b\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\n\r\nall of it",
}
go_on = _thread.allocate_lock()
go_on.acquire()


def read_body(stream, head):
    if b"Transfer-Encoding: chunked" not in head:
        length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
        return stream.read(int(length or 0))
    body = b""
    while size := int(stream.readline(), 16):
        body += stream.read(size + 2)[:-2]
    stream.readline()
    return body


def answer(connection, stream):
    head = b"".join(iter(stream.readline, b"\r\n"))
    path = head.split()[1]
    if path in RAW_REPLIES:
        connection.sendall(RAW_REPLIES[path])
    elif path == b"/socket":
        connection.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: proof\r\n\r\nhello\n"
        )
        while (line := stream.readline()) not in (b"", b"bye\n"):
            connection.sendall(line.upper())
        connection.sendall(b"closing\n")
    elif path == b"/events":
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n")
        go_on.acquire()
        connection.sendall(b"data: 2\n")
    else:
        if path == b"/go-on":
            go_on.release()
        echo = head + b"\r\n" + read_body(stream, head)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(echo) + echo)


def serve(connection):
    with connection, connection.makefile("rb") as stream:
        answer(connection, stream)


listener = socket.socket()
listener.bind((b"127.0.0.1", 8000))
listener.listen()
while True:
    _thread.start_new_thread(serve, (listener.accept()[0],))
