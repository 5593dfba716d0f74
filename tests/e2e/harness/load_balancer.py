"""A TCP load balancer for API servers, run as a program: `load_balancer.py ADDRESS BACKEND...`, all on port 6443.

Like HAProxy with `on-marked-down shutdown-sessions`, it closes the connections to a backend whose /readyz fails.
"""

import asyncio
import ssl
import sys
from contextlib import suppress

PORT = 6443
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE

ready = {}  # by backend: the clients that are connected to it


async def is_ready(backend):
    with suppress(OSError):
        async with asyncio.timeout(3):
            reader, writer = await asyncio.open_connection(backend, PORT, ssl=TLS)
            try:
                writer.write(b"GET /readyz HTTP/1.0\r\n\r\n")
                return b" 200 " in await reader.readline()
            finally:
                writer.transport.abort()
    return False


async def check(backend):
    while True:
        if await is_ready(backend):
            ready.setdefault(backend, set())
        else:
            for client in ready.pop(backend, ()):
                client.transport.abort()
        await asyncio.sleep(0.5)


async def copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


async def serve(reader, writer):
    for backend, clients in sorted(ready.items(), key=lambda item: len(item[1])):
        with suppress(OSError):
            from_backend, to_backend = await asyncio.open_connection(backend, PORT)
            clients.add(writer)
            await asyncio.gather(copy(reader, to_backend), copy(from_backend, writer))
            clients.discard(writer)
            break
    writer.close()


async def main(address, *backends):
    async with await asyncio.start_server(serve, address, PORT):
        await asyncio.gather(*map(check, backends))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
