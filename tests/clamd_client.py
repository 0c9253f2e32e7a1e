"""A minimal client of clamd's protocol, which sends exact bytes."""

import socket


def connect_clamd(address):
    if not address.startswith("/"):
        return socket.create_connection(address.split(":"), timeout=30)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(address)
    return connection


def read_until_closed(connection):
    with connection.makefile("rb") as file:
        return file.read()


def send_command(address, message):
    """Send `message` on a new connection, and return all that the server sends back."""
    with connect_clamd(address) as connection:
        connection.sendall(message)
        return read_until_closed(connection)


def encode_instream(data, chunk_size=1000):
    chunks = [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]
    chunks.append(b"")
    return b"zINSTREAM\0" + b"".join(len(chunk).to_bytes(4) + chunk for chunk in chunks)
