"""A listener that admits peers by tickets, as it does YARN's containers."""

import asyncio

import pytest

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.net import key, tls


def test_a_ticket_admits_one_connection_and_is_shown_only_to_the_holder_of_the_key():
    async def greet(stream):
        stream.send(m.Done())
        await stream.receive()
        stream.abort()

    async def is_admitted(ticket, trusted):
        ours = key.call_back_context({"certificate": trusted})
        stream = await tls.dial("localhost", ["127.0.0.1"], listener.port, ours, 10, ticket)
        try:
            return await stream.receive() == m.Done()
        finally:
            stream.abort()

    async def main():
        serving = asyncio.create_task(listener.serve(greet, turned_away.append))
        ticket = tickets.issue()
        with pytest.raises(UserError, match="different cluster key"):
            await is_admitted(ticket, key.ticket_context(key.generate())[1])
        assert not await is_admitted(tls.Tickets().issue(), certificate)
        assert await is_admitted(ticket, certificate)
        assert not await is_admitted(ticket, certificate)
        serving.cancel()

    context, certificate = key.ticket_context(key.generate())
    tickets, turned_away = tls.Tickets(), []
    listener = tls.Listener("127.0.0.1", 0, context, tickets=tickets)
    asyncio.run(asyncio.wait_for(main(), 30))
    assert len(turned_away) == 3
    assert "PRIVATE" not in certificate
